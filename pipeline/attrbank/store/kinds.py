"""Every kind of result, declared once: its format, what it is built on, and the stages that make it."""

from dataclasses import dataclass

MODEL_SECTIONS = ("data", "model", "stage1")
BANK_SECTIONS = (*MODEL_SECTIONS, "stage2")
BACKBONE_SETTINGS = tuple(
    f"model.{name}" for name in ("backbone", "pretrained", "height", "width", "pooling", "flip_average")
)


@dataclass(frozen=True)
class Kind:
    version: int  # the newest format, and all before it are read too
    upstream: str | None = None
    sections: tuple[str, ...] = ()  # the settings that describe it, those of its upstream included
    has_fast_digests: bool = False  # XXH3 in place of SHA-256, which would take longer than using its files does


@dataclass(frozen=True)
class Stage:
    kind: str
    folder: str  # within the cache
    keyed_by: tuple[str, ...] = ()  # sections of the settings, or single ones
    revision: int = 1  # raise it when the same settings and inputs would give another result


KINDS = {
    "tracks": Kind(version=1),
    "pixels": Kind(version=1, sections=("data",)),
    "features": Kind(version=2, sections=("data.name",), has_fast_digests=True),
    "model": Kind(version=4, sections=MODEL_SECTIONS),
    "bank": Kind(version=4, upstream="model", sections=BANK_SECTIONS, has_fast_digests=True),
    "head": Kind(version=4, upstream="bank", sections=BANK_SECTIONS),
    "sweep": Kind(version=1, upstream="bank", sections=(*BANK_SECTIONS, "refit")),
    "export": Kind(version=4, upstream="head"),
}
STAGES = {
    "tracks": Stage("tracks", "tracks"),
    "pixels": Stage("pixels", "pixels"),
    "features": Stage("features", "features", BACKBONE_SETTINGS),
    "stage1": Stage("model", "stage1", MODEL_SECTIONS, revision=2),
    "stage2": Stage("bank", "stage2", BANK_SECTIONS, revision=2),
    "bank import": Stage("bank", "bank-import", ("data", "stage2"), revision=2),
    "snapshot": Stage("bank", "snapshots", revision=2),
    "refit": Stage("head", "refit", ("refit",), revision=3),
    "decorrelate": Stage("head", "decorrelate", ("decorrelate",), revision=3),
    "extend": Stage("head", "extend", revision=3),
    "distill": Stage("head", "distill", ("distill",), revision=2),
    "sweep": Stage("sweep", "sweep"),
}


def sections_of(stage: str) -> tuple[str, ...]:
    """The sections of the settings that describe a result of this stage. Other sections are for later stages."""
    declared = STAGES[stage]
    return tuple(dict.fromkeys(KINDS[declared.kind].sections + declared.keyed_by))
