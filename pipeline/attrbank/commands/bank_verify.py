"""`bank verify`: every file against the manifest, and the bank against its own invariants."""

from typing import TypedDict, Unpack

from attrbank.bank.verify import find_damage
from attrbank.commands.answers import Resolved
from attrbank.commands.options import BankOptions, described
from attrbank.commands.resolver import choose_upstream, parse_request


class Verdict(TypedDict):
    key: str
    path: str
    ok: bool
    files: int
    problems: list[str]
    remedy: str | None
    resolved: Resolved


@described
def verify_bank(**options: Unpack[BankOptions]) -> Verdict:
    """Gives `ok`, and if not, the `problems` and their `remedy`. A damaged manifest raises."""
    choice = choose_upstream(parse_request(options), "bank")
    result = choice.result
    problems = find_damage(result)
    return {
        "key": result.key,
        "path": result.where,
        "ok": not problems,
        "files": len(result.manifest.files),
        "problems": problems,
        "remedy": result.remedy if problems else None,
        "resolved": choice.resolved,
    }
