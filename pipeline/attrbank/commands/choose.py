"""Which cached head a command means, and the bank and model behind it."""

from contextlib import suppress

from attrbank.commands.request import Request
from attrbank.commands.resolver import choose_upstream, contrasted
from attrbank.core.errors import AttrbankError, listing
from attrbank.core.log import log
from attrbank.core.urls import is_url
from attrbank.settings.values import to_flat, within
from attrbank.store.keys import differences
from attrbank.store.manifest import Manifest
from attrbank.store.result import Result

HEAD_SECTIONS = ("data", "model", "stage1", "stage2", "refit", "decorrelate")


def choose_head(request: Request) -> Result:
    """The head that `--from` names, or else the refit that the usual options describe. Never starts a stage."""
    if key := request.options.get("from_key"):
        named = request.cache.by_key(key)
        if named.manifest.kind != "bank":
            if conflicts := differences(as_head(named).manifest, within(request.explicit, *HEAD_SECTIONS)):
                raise AttrbankError(
                    f"The head {named.key} was made with {', '.join(conflicts)}, which is not what was asked for."
                )
            return named
    bank, settings = choose_upstream(request, "bank")
    digest = bank.manifest.digest
    of_bank = [head for head in request.cache.results("head") if head.manifest.inputs["upstream"] == digest]
    refits = [head for head in of_bank if head.manifest.stage == "refit"]
    for wanted in (to_flat(settings), request.explicit):
        fitting = [head for head in refits if not differences(head.manifest, within(wanted, "refit"))]
        # Heads with equal settings differ in the code that made them, so the newest stands.
        if any(differences(head.manifest, within(fitting[-1].manifest.settings, "refit")) for head in fitting):
            raise AttrbankError(
                listing("Several heads fit. Pick one with --from KEY:", contrasted(fitting, ("refit",)))
            )
        if fitting:
            log.info(f"Using the head {fitting[-1].key}.")
            return fitting[-1]
    raise AttrbankError(f"The bank {bank.key} has no head for these settings. Run `{request.command('refit')}`.")


def as_head(result: Result) -> Result:
    if result.manifest.kind != "head":
        raise AttrbankError(f"{result.key} is a {result.manifest.kind}, not a head. `attrbank status` lists the keys.")
    return result


def bank_behind(request: Request, head: Manifest) -> Result | None:
    """The head's bank, if it is given with `--bank`, is in the cache, or is still where it was on this machine."""
    digest = head.inputs["upstream"]
    if bank := request.cache.by_digest("bank", digest):
        return bank
    for location in (request.options.get("bank"), head.locations.get("bank")):
        if location and (location == request.options.get("bank") or not is_url(str(location))):
            with suppress(AttrbankError):
                if (bank := Result.open(location, "bank")).manifest.digest == digest:
                    return bank
    return None
