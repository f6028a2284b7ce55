"""The options that commands share, and how a command's result is printed."""

import json
import logging
from collections.abc import Callable, Mapping
from typing import Any

import click

from attrbank.api.options import BankOptions, DataOptions, Option, Options, declared
from attrbank.core.messages import log
from attrbank.execution.progress import is_follower

SOME_FAILED = 3  # the exit status where the rest of the work was still done

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _assignments(_context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"found {text!r}, expected {parameter.metavar}")
    return {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in texts)}


def _set_verbose(_context: click.Context, _parameter: click.Parameter, verbose: bool) -> None:
    if verbose and not is_follower():
        log.setLevel(logging.DEBUG)


def _option(keyword: str, kind: Any, option: Option) -> Decorator:
    """Turn a keyword of the Python functions into the option of the same meaning."""
    return click.option(
        option.flag,
        keyword,
        is_flag=kind is bool,
        type=int if kind == int | None else None,
        multiple=option.is_repeatable,
        metavar=option.metavar,
        callback=_assignments if keyword == "settings" else None,
        help=option.meaning + " Repeatable." * option.is_repeatable,
    )


def _names(options: type) -> tuple[str, ...]:
    return tuple(option.flag.removeprefix("--") for _, option in declared(options).values())


OPTIONS: dict[str, Decorator] = {
    **{
        option.flag.removeprefix("--"): _option(name, kind, option)
        for name, (kind, option) in declared(Options).items()
    },
    "overwrite": click.option(
        "--overwrite", is_flag=True, help="Let --out replace what is not this command's own unedited output."
    ),
    "verbose": click.option("--verbose", is_flag=True, expose_value=False, callback=_set_verbose, help="Log details."),
    "json": click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
}
DATASET, BANK = _names(DataOptions), _names(BankOptions)
WORK = ("workers", "scheduler", "force")


def shared(*names: str) -> Decorator:
    """Return a decorator that adds these options, --verbose and --json."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for name in reversed((*names, "verbose", "json")):
            command = OPTIONS[name](command)
        return command

    return decorate


def refuse_repeats(command: click.Command) -> None:
    """Make an option of one value refuse a second, which click would let replace the first."""
    for each in command.commands.values() if isinstance(command, click.Group) else ():
        refuse_repeats(each)
    parse = command.parse_args

    def parse_args(ctx: click.Context, args: list[str]) -> list[str]:
        given = command.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if isinstance(option, click.Option) and not (option.multiple or option.is_flag) and given.count(option) > 1:
                raise click.UsageError(f"{option.opts[0]} is given more than once, and takes one value.", ctx)
        return parse(ctx, args)

    command.parse_args = parse_args  # type: ignore[method-assign]


def example(*commands: str) -> str:
    """Format the end of a command's help."""
    return "\b\nExample:\n" + "\n".join(f"  attrbank {command}" for command in commands)


def show(result: Mapping[str, Any], as_json: bool, as_text: Callable[[Mapping[str, Any]], str]) -> None:
    """Print a result as JSON or as text; under torchrun, from the first process only."""
    if not is_follower():
        click.echo(json.dumps(result) if as_json else as_text(result))
