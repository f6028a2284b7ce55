import re
import shlex
import shutil

import pytest

import attrbank
from attrbank.settings.values import preset_folder, setting_types
from helpers import ROOT, cli, commands

PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXAMPLES = {
    f"{path.stem}-{number}": block
    for path, text in PAGES.items()
    for number, block in enumerate(re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL))
}
WALK = "labels-0"


def test_the_walk_from_a_wrong_label_to_a_better_export():
    """On the whole demo, since the small model is too weak for better labels to show in its figures."""
    attrbank.run_all(dataset="demo")
    exec(EXAMPLES[WALK][1], {})
    assert attrbank.load_model("better-model").attributes


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name != WALK])
def test_examples_run(tiny, name):
    """Blocks marked python or sh run beside a small demo cache and a folder of photos."""
    shutil.copytree(tiny.dataset.root / "images", "photos", ignore=shutil.ignore_patterns("00[1-9]*"))
    language, code = EXAMPLES[name]
    if language == "python":
        assert "assert" in code
        exec(code, {})
    else:
        for line in code.splitlines():
            assert cli(*shlex.split(line, comments=True)[1:]).stdout


def test_every_setting_preset_and_command_is_documented():
    assert set(re.findall(r"`(\w+\.\w+)`", PAGES[ROOT / "docs/settings.md"])) >= set(setting_types())
    assert all(
        f"`{path.stem}`" in PAGES[ROOT / "docs/datasets.md"] for path in preset_folder("datasets").glob("*.toml")
    )
    assert all(f"`{' '.join(command)}`" in PAGES[ROOT / "docs/commands.md"] for command in commands())
    assert all(getattr(attrbank, name) and name in "".join(PAGES.values()) for name in attrbank.__all__)


def test_the_docs_name_only_real_settings_and_pages():
    for path, text in PAGES.items():
        named = re.findall(r"\b((?:data|model|stage1|stage2|refit|decorrelate|run)\.[a-z_]+)\b", text)
        assert {
            name
            for name in named
            if not name.endswith((".py", ".md", ".json", ".safetensors", ".onnx", ".predict", ".attributes"))
        } <= set(setting_types())
        for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", text):
            assert (path.parent / target).exists()
            if anchor:
                headings = re.findall(r"^#+ (.*)", (path.parent / target).read_text("utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("command", list(commands()), ids=" ".join)
def test_every_help_has_an_example(command):
    assert f"attrbank {' '.join(command)}" in cli(*command, "--help").stdout.partition("Example:")[2]
