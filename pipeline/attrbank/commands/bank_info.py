"""`bank info`: what a bank holds."""

from typing import Any, TypedDict, Unpack

import msgspec

from attrbank.bank.reader import BankReader
from attrbank.commands.answers import Resolved
from attrbank.commands.options import BankOptions, described
from attrbank.commands.resolver import choose_upstream, parse_request
from attrbank.core.labels import split_counts
from attrbank.settings.values import without
from attrbank.store.keys import settings_of


class BankInfo(TypedDict):
    key: str
    path: str
    version: int
    created: str
    bytes: int
    upstream: str | None
    feature: str
    feature_dim: int
    dtype: str
    clipped_share: float
    splits: dict[str, int]
    groups: dict[str, list[str]]
    settings: dict[str, Any]
    attributes: dict[str, dict[str, Any]]
    resolved: Resolved


@described
def bank_info(**options: Unpack[BankOptions]) -> BankInfo:
    """Describe the bank that `bank`, `from_key` or the data set and settings pick."""
    choice = choose_upstream(parse_request(options), "bank")
    result = choice.result
    bank, manifest = BankReader(result), result.manifest
    meta = bank.meta
    per_attribute = zip(meta.attributes, bank.rates, bank.centroids, meta.rows, strict=True)
    return {
        "key": result.key,
        "path": result.where,
        "version": manifest.version,
        "created": manifest.created,
        "bytes": manifest.size,
        "upstream": manifest.upstream,
        "feature": meta.feature,
        "feature_dim": meta.feature_dim,
        "dtype": meta.dtype,
        "clipped_share": meta.clipped_share,
        "splits": split_counts(bank.split),
        "groups": meta.groups,
        "settings": without(settings_of(manifest), "run"),
        "resolved": choice.resolved,
        "attributes": {
            name: {
                "rate": float(rate),
                "centroid": float(centroid),
                "negative": msgspec.to_builtins(negative),
                "positive": msgspec.to_builtins(positive),
            }
            for name, rate, centroid, (negative, positive) in per_attribute
        },
    }
