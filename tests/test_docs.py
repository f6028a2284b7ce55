"""The manual: its examples run, and it names every setting, preset and command, and nothing that does not exist."""

import re
import shlex
import shutil
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import pytest

import attrbank
from attrbank.data.tables.formats import registry
from attrbank.settings import values
from attrbank_cli.main import main
from helpers import (
    ROOT,
    SMALL_NETWORK,
    SMALL_QUICK,
    SMALL_STUDENT,
    TINY,
    cli,
    commands,
    draw_images,
    separable,
    write_recipe,
    write_rows,
    write_street_video,
)
from scripted_footage import passing, use_colour_detector, write_footage
from tiny_hub import SMALL_WORDS

PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
ONLY_PARSED = {
    "README#from-a-benchmark-to-a-papers-table": "needs RAP and a GPU",
    "README#results": "needs PETA and a download of DINOv2",
    "results#table-2-on-peta": "needs PETA and a download of ResNet-18",
    "results#decorrelation": "needs PETA and a download of ResNet-18",
    "scaling#several-gpus": "needs GPUs",
    "scaling#workers-and-clusters": "needs an install, a cluster and a bucket",
}
ANSWERS = "answers-3f2a1c.csv"
ON_THE_WHOLE_DEMO = ["README#quick-start", "labels#from-a-wrong-label-to-a-better-export"]


@dataclass
class Block:
    page: str
    name: str  # the page and the heading above it
    language: str
    code: str


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def blocks_of(path):
    anchor = ""
    for heading, language, code in re.findall(r"^#+ ([^\n]*)|^```(\w*)\n(.*?)^```", PAGES[path], re.DOTALL | re.M):
        if heading:
            anchor = anchor_of(heading)
        else:
            yield Block(path.stem, f"{path.stem}#{anchor}", language, code)


BLOCKS = [block for path in PAGES for block in blocks_of(path)]
SMALL = [block for block in BLOCKS if block.name not in (*ONLY_PARSED, *ON_THE_WHOLE_DEMO) and block.language != "text"]


def command_lines(code):
    """The arguments of each attrbank command that a shell block runs. make is asked what it would run."""
    for line in code.replace(" && ", "\n").splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "make":
            dry = subprocess.run(["make", "-n", *words], cwd=ROOT, capture_output=True, text=True, check=True).stdout
            calls = [shlex.split(step)[1:] for step in dry.splitlines() if re.match(r'"[^"]*/attrbank" ', step)]
            assert calls, line
            yield from calls
        elif program == "torchrun":
            yield words[words.index("attrbank_cli") + 1 :]
        elif program == "attrbank":
            yield words
        else:
            assert program in ("pip", "dask"), line


def answer_questions(dataset):
    """Write the table that a reader would save from the page of questions."""
    asked = attrbank.suggest_labels(dataset=dataset, count=60)
    questions = enumerate(zip(asked["images"], asked["reasons"], strict=True))
    write_rows(ANSWERS, ["image", "attribute", "label"], [[*question, number % 2] for number, question in questions])


def run_blocks(blocks):
    """Run blocks in turn, as a reader would. KEY stands for the key that the last command printed."""
    key = None
    for block in blocks:
        print(block.name)  # shown if the test fails
        if block.language == "python":
            assert "assert" in block.code
            exec(block.code, {})
        elif block.language == "sh":
            lines = list(command_lines(block.code))
            assert len(lines) == len(block.code.replace(" && ", "\n").splitlines()), (
                "a block with other programs belongs in ONLY_PARSED"
            )
            for words in lines:
                if ANSWERS in words:
                    answer_questions(words[words.index("--dataset") + 1])
                printed = cli(*(key if word == "KEY" else word for word in words)).stdout
                assert printed and ("--out" not in words or Path(words[words.index("--out") + 1]).exists())
                key = next(iter(re.findall(r"^\w+ (\w+) \((?:new|reused)\)", printed, re.M)), key)
        elif block.language == "toml":
            Path(block.code.splitlines()[0].removeprefix("# ")).write_text(block.code)
            values.to_settings(values.flatten({"data": tomllib.loads(block.code).get("data", {})}))
        else:
            assert block.language == "csv", "mark a block that is no example as text"
            draw_images(Path("example"), re.findall(r"^images/[^,]+", block.code, re.M))
            Path("example/labels.csv").write_text(block.code)
            assert {"hat", "backpack"} <= set(attrbank.check_data(dataset="example")["positives"])


@pytest.fixture(scope="session")
def small_presets(tmp_path_factory):
    """The presets, with a tiny backbone in place of a download, and with `demo` as the `trained` cache has it."""
    folder = tmp_path_factory.mktemp("presets") / "configs"
    shutil.copytree(values.preset_folder("recipes").parent, folder)
    small_quick = values.without(SMALL_QUICK, "data")
    small_siglip = SMALL_WORDS | SMALL_STUDENT | {"stage1.epochs": 1}
    small = {"datasets/demo": TINY, "recipes/quick": small_quick, "recipes/siglip": small_siglip}
    write_recipe(folder / "recipes/dinov2.toml", SMALL_NETWORK)
    for name, changes in small.items():
        path = folder / f"{name}.toml"
        sections = tomllib.loads(path.read_text("utf-8"))
        flat = {f"{section}.{name}": value for section, table in sections.items() for name, value in table.items()}
        write_recipe(path, flat | changes)
    return folder


@pytest.fixture(scope="session")
def readers_files(trained, tmp_path_factory):
    """The synthetic files that the examples name."""
    folder, demo = tmp_path_factory.mktemp("reader"), trained.dataset
    shutil.copytree(demo.root / "images", folder / "photos", ignore=shutil.ignore_patterns("00[1-9]*", "000[1-9]*"))
    rows = [[f"images/{number}.png", number % 2, int(number % 3 == 0), f"gate{number % 2}"] for number in range(40)]
    draw_images(folder, [*(row[0] for row in rows), "new-images/a.png"])
    write_rows(folder / "labels.csv", ["image", "hat", "backpack", "camera"], rows)
    shutil.copytree(demo.root / "images", folder / "crops", ignore=shutil.ignore_patterns("00[1-9]*"))
    odd = [[name, number % 2] for number, name in enumerate(demo.images)]
    write_rows(folder / "few-labels.csv", ["image", "odd"], odd[:20])
    write_rows(folder / "new-labels.csv", ["image", "odd"], odd)
    for name, array in separable().items():
        np.save(folder / name, array)
    (folder / "names.txt").write_text("hat\nbag\nboots\n")
    write_street_video(folder / "street.mp4", folder / "tracks.txt")
    write_footage(folder / "footage/gate.mp4")
    write_footage(folder / "footage/yard.mp4", lambda frame: passing(frame, 3))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted({block.page for block in SMALL}))
def test_the_examples_of_a_page_run(tiny, small_presets, readers_files, hub, monkeypatch, tmp_path_factory, page):
    use_colour_detector(monkeypatch, tmp_path_factory.mktemp("detector"))
    monkeypatch.setattr(values, "preset_folder", lambda kind: small_presets / kind)
    monkeypatch.setattr(registry, "_FORMATS", list(registry._FORMATS))  # to which an example adds
    shutil.copytree(readers_files, ".", dirs_exist_ok=True)
    run_blocks(block for block in SMALL if block.page == page)


@pytest.mark.slow
def test_the_quick_start_and_the_walk_from_a_wrong_label_to_a_better_export():
    """On the whole demo, since the tiny model is too weak for better labels to show in its metrics."""
    run_blocks(block for block in BLOCKS if block.name in ON_THE_WHOLE_DEMO)
    assert attrbank.load_model("better-model").attributes


@pytest.mark.parametrize("name", ONLY_PARSED)
def test_an_example_that_cannot_run_here_parses(name):
    (block,) = [block for block in BLOCKS if block.name == name]
    lines = list(command_lines(block.code))
    assert lines
    for words in lines:
        command = main
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        options = command.make_context(command.name, words).params
        assert set(options["settings"]) | set(options.get("grid", ())) <= set(values.setting_types())
        assert all(values.is_preset_name(recipe, "recipes") for recipe in options["config"])
        assert options["dataset"] is None or values.is_preset_name(options["dataset"], "datasets")


def test_every_setting_preset_and_command_is_documented():
    assert set(re.findall(r"`(\w+\.\w+)`", PAGES[ROOT / "docs/settings.md"])) >= set(values.setting_types())
    for kind, page in {"datasets": "datasets", "recipes": "recipes", "studies": "ablations"}.items():
        for preset in values.preset_folder(kind).glob("*.toml"):
            assert f"`{preset.stem}`" in PAGES[ROOT / f"docs/{page}.md"]
    assert all(f"`{' '.join(command)}`" in PAGES[ROOT / "docs/commands.md"] for command in commands())
    assert all(getattr(attrbank, name) and name in "".join(PAGES.values()) for name in attrbank.__all__)


def test_the_docs_name_only_real_extras():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    named = re.findall(r'pip install "\.\[([\w,]+)\]"', "".join(PAGES.values()))
    assert set(",".join(named).split(",")) <= set(extras)
    installing = PAGES[ROOT / "docs/commands.md"].partition("## Installing")[2]
    assert all(f"`{extra}`" in installing or f"[{extra}]" in installing for extra in extras)


def test_the_docs_name_only_real_settings():
    not_settings = (
        ".py",
        ".md",
        ".json",
        ".safetensors",
        ".onnx",
        ".predict",
        ".attributes",
        ".key",
        ".path",
        ".reused",
        ".html",
        ".yaml",
    )
    for text in PAGES.values():
        named = re.findall(
            r"(?<!attrbank\.)\b((?:data|model|stage1|stage2|refit|decorrelate|distill|run)\.[a-z_]+)\b", text
        )
        assert {name for name in named if not name.endswith(not_settings)} <= set(values.setting_types())


def leads_somewhere(page, target, anchor):
    linked = page.parent / target if target else page
    if not (anchor and linked.exists()):
        return linked.exists()
    return anchor in map(anchor_of, re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M))


def test_every_link_leads_to_a_page_and_a_heading():
    links = [(page, *link) for page, text in PAGES.items() for link in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text)]
    assert links
    broken = [
        f"{page.name}: {target}#{anchor}" for page, target, anchor in links if not leads_somewhere(page, target, anchor)
    ]
    assert not broken, ", ".join(broken)


@pytest.mark.parametrize("command", list(commands()), ids=" ".join)
def test_every_help_has_an_example(command):
    assert f"attrbank {' '.join(command)}" in cli(*command, "--help").stdout.partition("Example:")[2]
