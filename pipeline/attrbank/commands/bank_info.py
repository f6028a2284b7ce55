"""`bank info`: what a bank holds."""

from typing import Any, Unpack

import msgspec
import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.commands.request import Options, Request
from attrbank.commands.resolver import choose_upstream
from attrbank.core.labels import SPLITS


def bank_info(**options: Unpack[Options]) -> dict[str, Any]:
    """Describe the bank that `bank`, `from_key` or the data set and settings pick."""
    result, _ = choose_upstream(Request.parse(options), "bank")
    bank, manifest = BankReader(result), result.manifest
    meta = bank.meta
    images = np.bincount(bank.read("images/split"), minlength=len(SPLITS)).tolist()
    per_attribute = zip(meta.attributes, bank.read("stage1/rate"), bank.read("stage1/centroid"), meta.rows, strict=True)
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
        "splits": dict(zip(SPLITS, images, strict=True)),
        "groups": meta.groups,
        "settings": manifest.settings,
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
