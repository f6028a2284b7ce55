"""The settings of commands that read users' files and name no data set."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrbank.core.messages import AttrbankError, nearest
from attrbank.settings.schema import DataSettings
from attrbank.settings.values import flatten, to_settings

FILE_SETTINGS = ("data.encoding", "data.sheet")


def reading_settings(command: str, settings: Mapping[str, Any], taken: Sequence[str] = FILE_SETTINGS) -> DataSettings:
    """Return the settings by which `command` reads its files, and refuse any that it would ignore."""
    flat = flatten(settings)
    for name in flat.keys() - set(taken):
        raise AttrbankError(
            f"{command} takes only {', '.join(taken)}, not {name}.{nearest(name, taken, or_list=False)}"
        )
    return to_settings(flat).data
