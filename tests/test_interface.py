"""The public names, arguments, flags and settings, and the JSON keys that the docs describe, held to interface.txt.

A released line leaves that file by hand, and only with an upgrade step in the changelog.
To record an addition, run this test with ATTRBANK_RECORD=1.
"""

import dataclasses
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import attrbank
from attrbank.app import loopback
from attrbank.bank.sampler import Bank
from attrbank.inference.predict import Model, Predictions
from attrbank.settings.schema import Settings
from attrbank.settings.values import assignment, preset_folder, to_flat
from attrbank_cli.main import main
from helpers import ROOT, SMALL_STUDENT, TINY, cli_json, commands, draw_images, separable, sets
from scripted_footage import use_colour_detector, write_footage
from tiny_hub import SMALL_WORDS

RECORD = ROOT / "tests/specimens/interface.txt"


def arguments(name, function):
    yield f"python {name}"
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        where = f"{place}: " if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else ""
        yield f"python {name}({where}{'**' * (parameter.kind == parameter.VAR_KEYWORD)}{parameter.name}{default})"


def python_lines():
    yield "python AttrbankError"
    for name in set(attrbank.__all__) - {"AttrbankError"}:
        yield from arguments(name, getattr(attrbank, name))
    for owner in (Bank, Model):
        for name, member in vars(owner).items():
            if not name.startswith("_"):
                yield from arguments(f"{owner.__name__}.{name}", getattr(member, "fget", member))
    yield from (f"python Predictions.{field.name}" for field in dataclasses.fields(Predictions))


def flag_lines():
    for words in commands():
        command = main
        for word in words:
            command = command.commands[word]
        yield from (f"flag {' '.join(words)} {flag}" for parameter in command.params for flag in parameter.opts)


def setting_lines():
    yield from (f"setting {assignment(name, value)}" for name, value in to_flat(Settings()).items())
    for kind in ("datasets", "recipes", "studies"):
        yield from (f"preset {kind}/{path.stem}" for path in preset_folder(kind).glob("*.toml"))


def key_paths(value, prefix=""):
    if isinstance(value, list) and value:
        yield from key_paths(value[0], f"{prefix}[]")
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield f"{prefix}.{key}"
            yield from key_paths(inner, f"{prefix}.{key}")


def documented_keys(command):
    """Those in the table of docs/commands.md."""
    section = (ROOT / "docs/commands.md").read_text("utf-8").partition("## JSON")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*) \| (.*) \|$", section, re.MULTILINE)
    return {f".{key}" for names, keys in rows if f"`{command}`" in names for key in re.findall(r"`(.*?)`", keys)}


def json_lines(tiny):
    demo, made = ["--dataset", "demo", "--cache", tiny.cache], sets(TINY)
    np.savez("features.npz", **separable())
    Path("new.csv").write_text("image,odd\n" + "".join(f"{n},{i % 2}\n" for i, n in enumerate(tiny.dataset.images)))
    Path("study.toml").write_text('title = "One"\n[[rows]]\nname = "refit"\n')
    shutil.copy(tiny.dataset.path(0), "a.jpg")
    draw_images(Path("photos"), ["new.png"])
    Path("few.csv").write_text("image,odd\n00000.jpg,0\n00001.jpg,1\n")
    Path("fix.csv").write_text("image,hat\n00000.jpg,unknown\n")
    Path("predictions.csv").write_text("image,hat,p(hat)\na.jpg,1,0.7\n")
    given = {
        **{name: [*demo, *made] for name in ("stage1", "stage2", "run", "bank info", "bank verify", "data check")},
        "evaluate": [*demo, "--resamples", 10, "--by", "hat"],
        "report": demo,
        "export": [*demo, "--out", "model"],
        "predict": ["model", "a.jpg"],
        "serve": ["model", "--port", 0],
        "app": ["--dataset", "photos", "--cache", "taught", "--port", 0, "--no-browser", *sets(SMALL_WORDS)],
        "track": [write_footage("street.mp4", frames=2), "--out", "tracks.txt", "--cache", "tracked"],
        "refit": [*demo, "--set", "refit.decay_choices=0,1"],
        "sweep": [*demo, "--grid", "refit.seed=0"],
        "decorrelate": [*demo, "--set", "decorrelate.path_length=1"],
        "distill": [*demo, *sets(SMALL_STUDENT)],
        "extend": ["new.csv", *demo],
        "describe": ["--dataset", "demo", "--cache", "described", "hat"],
        "audit": [*demo, "--top", 5],
        "suggest": ["few.csv", *demo],
        "relabel": ["fix.csv", "--bank", tiny.bank, "--cache", "children"],
        "bank add": ["photos", "--bank", tiny.bank, "--cache", shutil.copytree(tiny.cache, "copy")],
        "bank labels": [*demo, "--out", "labels.csv"],
        "show": [tiny.result["key"], *demo[2:]],
        "name": [tiny.result["key"], "first", *demo[2:]],
        "search": ["predictions.csv", "--where", "hat"],
        "study": ["study.toml", *demo, *made],
        "bank import": ["--features", "features.npz", "--cache", "imported"],
        "status": demo[2:],
        "clean": [tiny.bank.name, tiny.result["key"], "--dry-run", *demo[2:]],
    }
    assert set(given) == {" ".join(words) for words in commands()}
    for name, options in given.items():
        found, documented = set(key_paths(cli_json(*name.split(), *options))), documented_keys(name)
        assert documented <= found, name
        nested = r"\.metrics\..*|\.resolved\.\w+" if name == "refit" else r"\.(metrics|resolved)\.\w+"
        yield from (f"json {name} {key}" for key in found if key in documented or re.fullmatch(nested, key))


@pytest.mark.slow
def test_the_interface_is_the_recorded_one(tiny, hub, monkeypatch, tmp_path_factory):
    use_colour_detector(monkeypatch, tmp_path_factory.mktemp("detector"))
    monkeypatch.setattr(loopback, "run_server", lambda _app, _listener: None)  # as if Ctrl-C came at once
    found = {*python_lines(), *flag_lines(), *setting_lines(), *json_lines(tiny)}
    recorded = set(RECORD.read_text("utf-8").splitlines())
    assert sorted(recorded - found) == [], "programs written against a release need these"
    if os.environ.get("ATTRBANK_RECORD"):
        RECORD.write_text("\n".join(sorted(found)) + "\n", "utf-8")
    assert sorted(found - recorded) == [], "these are new, and once released must be kept"


@pytest.mark.parametrize("word", ["--help", "status"])
def test_help_and_status_import_nothing_heavy(trained, word):
    program = "import sys, attrbank_cli.main as m; m.main(standalone_mode=False); print(*sys.modules, file=sys.stderr)"
    options = ["--cache", trained.cache] if word == "status" else []
    done = subprocess.run([sys.executable, "-c", program, word, *options], capture_output=True, text=True, check=True)
    assert "stage1" in done.stdout and not {"torch", "numpy", "zarr", "dask"} & set(done.stderr.split())
