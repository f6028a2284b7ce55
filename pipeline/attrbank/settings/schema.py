"""Every setting with its type, range and default. The defaults are the full recipe; docs/settings.md explains them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

Count = Annotated[int, Meta(ge=1, le=10**9)]
Whole = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Positive = Annotated[float, Meta(gt=0, le=1e38)]
NonNegative = Annotated[float, Meta(ge=0, le=1e38)]
Share = Annotated[float, Meta(gt=0, lt=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(ge=0, lt=1)]
Exponent = Annotated[float, Meta(ge=0, le=4)]
Pixels = Annotated[int, Meta(ge=8, le=4096)]
BatchSize = Annotated[int, Meta(ge=2, le=65536)]
Pooling = Literal["backbone", "token+patches", "stripes"]
Reweighting = Literal["none", "li", "tan", "disalign"]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a TOML file."""


class DataSettings(Section, frozen=True):
    name: str = ""
    format: str = "auto"
    file: str | None = None
    partition: Whole = 0
    attributes: Literal["benchmark", "all"] | list[str] = "benchmark"
    val_share: Share = 0.1
    test_share: Share = 0.2
    seed: Whole = 0
    protocol: Literal["auto", "strict", "published"] = "auto"
    train_on: Literal["train", "train+val", "train+val-once"] = "train"
    unseen: list[str | int] = []
    uncertain: Literal["unknown", "negative"] = "unknown"
    groups: dict[str, list[str]] = {}
    exclusive: list[str] = []
    coding: Literal["0/1", "0/1/-1", "0/1/2", "-1/1", "-1/1/0", "1/2", "2/1"] = "0/1"
    empty: Literal["auto", "no", "unknown"] = "auto"
    encoding: str = "utf-8"
    sheet: str | None = None
    image_column: str | None = None
    split_column: str | None = None
    identity_column: str | None = None
    class_column: str | None = None
    ignore_columns: list[str] = []
    categorical: list[str] = []
    metadata: list[str] = []
    attribute_columns: list[str] = []
    tags: list[str] = []
    tag_separator: Annotated[str, Meta(min_length=1)] | None = None
    box_columns: list[str] = []
    box_format: Literal["auto", "corners", "size", "centre"] = "auto"
    find_splits: bool = True
    image_list: str | None = None
    names_file: str | None = None
    demo_images: Annotated[int, Meta(ge=40, le=10**6)] = 4000


# These say how to read a table of labels.
TABLE_SETTINGS = tuple(
    f"data.{name}"
    for name in (
        "attributes",
        "groups",
        "exclusive",
        "coding",
        "empty",
        "encoding",
        "sheet",
        "image_column",
        "ignore_columns",
        "categorical",
        "attribute_columns",
        "tags",
        "tag_separator",
        "box_columns",
        "box_format",
    )
)


class ModelSettings(Section, frozen=True):
    backbone: str = "convnext_base.fb_in22k"
    pretrained: bool = True
    weights: str | None = None
    height: Pixels = 256
    width: Pixels = 192
    feature_dim: Annotated[int, Meta(ge=1, le=65536)] | None = None
    projection: Literal["bn-relu", "linear"] = "bn-relu"
    pooling: Pooling = "backbone"
    flip_average: bool = False


class Stage1Settings(Section, frozen=True):
    method: Literal["finetune", "frozen"] = "finetune"
    epochs: Count = 30
    batch_size: BatchSize = 64
    lr: Positive = 1e-4
    weight_decay: NonNegative = 5e-4
    schedule: Literal["steps", "one-cycle"] = "steps"
    lr_steps: list[Count] = field(default_factory=lambda: [3])
    flip: bool = True
    pad: Annotated[int, Meta(ge=0, le=512)] = 10
    seed: Whole = 0
    reweight: Reweighting = "none"
    gamma: Fraction = 1.0
    rho: Exponent = 1.0
    augment: Literal["none", "autoaugment", "mixup", "cutout"] = "none"
    init: str | None = None
    optimiser: Literal["adam", "adamw"] = "adam"
    backbone_lr: Positive | None = None
    layer_decay: Annotated[float, Meta(gt=0, le=1)] = 1.0
    frozen_layers: Annotated[int, Meta(ge=0, le=1000)] = 0
    first_bias: Literal["zero", "prior"] = "zero"
    accumulate: Annotated[int, Meta(ge=1, le=32768)] = 1
    warmup: Share = 0.3
    early_epochs: Whole = 0
    early_size: Annotated[list[Pixels], Meta(min_length=2, max_length=2)] | None = None
    final_epochs: Count = 2
    smoothing: Rate = 0.0
    warp: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    jitter: Fraction = 0.0


class Stage2Settings(Section, frozen=True):
    method: Literal["goat", "control"] = "goat"
    passes: Annotated[int, Meta(ge=0, le=1000)] = 18
    steps: Annotated[int, Meta(ge=1, le=10000)] = 20
    batch_size: BatchSize = 64
    lr: Positive = 1e-5
    clip: Positive | None = 10.0
    centroid: Literal["label", "attribute"] = "label"
    dropout: Rate = 0.0
    max_rows: Count = 16384
    max_plain_rows: Count = 16384
    dtype: Literal["uint8", "float16"] = "uint8"
    seed: Whole = 0
    windows: Literal["none", "stripes", "grid", "pyramid", "parts"] = "none"
    stripes: Annotated[int, Meta(ge=2, le=64)] = 4
    window_features: Literal["backbone", "histograms"] = "backbone"
    window_layer: Annotated[int, Meta(ge=-64, le=-1)] = -1
    window_pca: Count | None = None
    words: Annotated[list[Count], Meta(min_length=3, max_length=3)] = field(default_factory=lambda: [128, 256, 1000])


class RefitSettings(Section, frozen=True):
    head: str = "linear"
    memory: Literal["auto", "vote", "kernel"] = "auto"
    loss: str = "eq4"
    lr: Positive | None = None
    weight_decay: NonNegative = 0.0
    steps: Annotated[int, Meta(ge=1, le=10**7)] = 150
    batch_size: BatchSize = 256
    seed: Whole = 0
    init: Literal["zero", "stage1"] = "zero"
    rows: Literal["auto", "goat", "plain", "all"] = "auto"
    max_step: Whole | None = None
    max_rows: Count | None = None
    attributes: list[str] | None = None
    sampling: Literal["balanced", "natural"] = "balanced"
    positive_share: Share = 0.5
    reweight: Reweighting = "none"
    rho: Exponent = 1.0
    augment: Literal["none", "isda", "isda-random", "metasaug", "translate"] = "none"
    strength: NonNegative | None = None
    decay_choices: Annotated[list[NonNegative], Meta(max_length=16)] = []
    operating_point: str = "default"
    least_labels: Whole = 10


class DecorrelateSettings(Section, frozen=True):
    penalty: Literal["group", "l2", "lasso", "shared"] = "group"
    features: Literal["auto", "pooled", "window", "attribute"] = "auto"
    groups: str = "preset"
    weighting: Literal["balanced", "natural"] = "balanced"
    lambdas: Annotated[list[Positive], Meta(min_length=1, max_length=1000)] | None = None
    path_length: Annotated[int, Meta(ge=1, le=1000)] = 10
    select: Literal["hard-seen", "all-seen"] = "hard-seen"
    solver: Literal["proximal", "alternating"] = "proximal"
    tolerance: Positive = 0.02
    iterations: Count = 2000


class RunSettings(Section, frozen=True):
    """How work is done on this machine. Never part of a key, and never inherited from a result."""

    device: str = "auto"
    precision: Literal["auto", "fastest", "float32", "bfloat16", "float16"] = "auto"
    compile: bool = False
    log: Literal["none", "tensorboard", "mlflow"] = "none"
    memory_mb: Annotated[int, Meta(ge=1, le=10**8)] = 512


class Settings(Section, frozen=True):
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    stage1: Stage1Settings = field(default_factory=Stage1Settings)
    stage2: Stage2Settings = field(default_factory=Stage2Settings)
    refit: RefitSettings = RefitSettings()
    decorrelate: DecorrelateSettings = DecorrelateSettings()
    run: RunSettings = RunSettings()


# These name files. A result depends on what is in them, not on where they lie.
LABEL_FILE_SETTINGS = ("data.file", "data.image_list", "data.names_file")
WEIGHT_FILE_SETTINGS = ("model.weights", "stage1.init")
