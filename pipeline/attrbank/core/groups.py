"""Checks on names of attributes and on their groups."""

from collections.abc import Iterable, Mapping, Sequence

from attrbank.core.errors import AttrbankError, listing, nearest


def check_names(names: Iterable[str], known: Sequence[str], where: str, what: str = "attribute") -> None:
    present = set(known)
    unknown = [name for name in names if name not in present]
    if unknown:
        problems = [f"There is no {what} {name!r}.{nearest(name, known)}" for name in unknown[:10]]
        raise AttrbankError(listing(f"In {where}:", problems, len(unknown)))


def check_groups(groups: Mapping[str, Sequence[str]], attributes: Sequence[str], where: str) -> None:
    check_names((name for members in groups.values() for name in members), attributes, where)
    owner: dict[str, str] = {}
    for group, members in groups.items():
        for name in members:
            if name in owner:
                raise AttrbankError(
                    f"In {where}, {name!r} is in both {owner[name]} and {group}. It may be in one only."
                )
            owner[name] = group


def restricted(
    groups: Mapping[str, list[str]], exclusive: Sequence[str], attributes: Iterable[str]
) -> tuple[dict[str, list[str]], list[str]]:
    """The groups among these attributes alone. One that loses a member no longer has exactly one answer."""
    kept = set(attributes)
    remaining = {group: [name for name in members if name in kept] for group, members in groups.items()}
    whole = [group for group in exclusive if remaining[group] == groups[group]]
    return {group: members for group, members in remaining.items() if members}, whole
