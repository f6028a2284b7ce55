"""Every option, setting and command that a message of the source names exists."""

import ast
import re

import click
import pytest

from attrbank.settings.schema import Settings
from attrbank.settings.values import checked, to_flat
from attrbank_cli.main import main
from helpers import ROOT, commands

SETTINGS = to_flat(Settings())
SECTIONS = "|".join({name.partition(".")[0] for name in SETTINGS})
OPTION = re.compile(r"(?<![\w(-])--[a-z][a-z0-9-]*[a-z0-9](?![\w{-]|: *#)")
SETTING = re.compile(rf"(?<![\w./{{}}-])(?:{SECTIONS})\.[a-z_0-9]+\b(?![.(/{{]\w|[({{])")
FILE_NAME = re.compile(r"\.(json|onnx|csv|html|md|py|toml|yaml|safetensors|npy|npz|pt|zarr|txt|lock|log)$")
OF_OTHER_PROGRAMS = re.compile(r"\b(pip|curl|torchrun|dask|git|uv|convmv) [^`\n]*")


def messages():
    """Each string of several words with its place. What an f-string fills in is shown as {}."""
    for file in sorted([*(ROOT / "pipeline").rglob("*.py"), *(ROOT / "cli").rglob("*.py")]):
        nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
        parts = {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                text = "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in parts:
                text = node.value
            else:
                continue
            if " " in text:
                yield f"{file.relative_to(ROOT)}:{node.lineno}", OF_OTHER_PROGRAMS.sub("", text)


def options_of(command):
    parameters = command.get_params(click.Context(command))
    return {name for parameter in parameters for name in (*parameter.opts, *parameter.secondary_opts)}


def command_at(words):
    """The command that these words start with, or None."""
    command = main
    for word in words:
        if isinstance(command, click.Group) and re.fullmatch(r"[a-z][a-z0-9-]*", word):
            command = command.commands.get(word)
    return command


def faults_in(text):
    every_option = options_of(main).union(*(options_of(command_at(words)) for words in commands()))
    yield from (option for option in OPTION.findall(text) if option not in every_option)
    yield from (name for name in SETTING.findall(text) if name not in SETTINGS and not FILE_NAME.search(name))
    for name, value in re.findall(r"--set ([\w.]+)=([\w/.-]*\w)(?![\w/.-]*[{\w])", text):
        if name in SETTINGS and not value.isupper():
            checked(name, value)  # which raises for a value that the setting does not take
    for line in re.findall(
        r"(?:`|: |^ *)attrbank ([a-z][^`\n]*)(?=`)|(?:: |^ *)attrbank ([a-z]+(?: [a-z]+)? (?:--|{})[^`\n]*)", text
    ):
        words = "".join(line).split()
        if (command := command_at(words[:2])) is None:
            yield f"attrbank {words[0]}"
        elif not isinstance(command, click.Group):
            yield from (
                f"{words[0]} {each}" for each in OPTION.findall(" ".join(words)) if each not in options_of(command)
            )


@pytest.mark.slow
def test_messages_name_only_what_exists():
    named = [(place, text) for place, text in messages() if re.search(r"--|\w\.\w|attrbank ", text)]
    assert len(named) > 200
    assert [f"{place}: {fault}" for place, text in named for fault in faults_in(text)] == []


def test_the_check_finds_each_kind_of_fault():
    text = "Add --no-such, or --set data.nothing=1. Run `attrbank frobnicate`, or `attrbank predict --where hat`."
    assert list(faults_in(text)) == ["--no-such", "data.nothing", "attrbank frobnicate", "predict --where"]
