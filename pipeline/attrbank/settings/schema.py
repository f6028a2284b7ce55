"""Every setting with its type, range and default, and those that cannot go together. See docs/settings.md."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from attrbank.core.messages import AttrbankError

Count = Annotated[int, Meta(ge=1, le=10**9)]
Whole = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Positive = Annotated[float, Meta(gt=0, le=1e38)]
NonNegative = Annotated[float, Meta(ge=0, le=1e38)]
Share = Annotated[float, Meta(gt=0, lt=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(ge=0, lt=1)]
Exponent = Annotated[float, Meta(ge=0, le=4)]
Gamma = Annotated[float, Meta(ge=0, le=16)]
Pixels = Annotated[int, Meta(ge=8, le=4096)]
BatchSize = Annotated[int, Meta(ge=2, le=65536)]
Pooling = Literal["backbone", "token+patches", "stripes", "regions"]
Reweighting = Literal["none", "li", "tan", "disalign"]

STRIPED_POOLINGS = ("stripes", "regions")
FLOAT_PRECISIONS = ("float32", "bfloat16", "float16")
PRECISIONS = ("int8", *FLOAT_PRECISIONS)
FROZEN_METHODS = ("frozen", "queries")  # of stage1.method
OWN_FORMATS = ("auto", "table", "list")  # of data.format
# Eq. 4 pulls every row's loss to the centroid. At ln 2 that asks for a guess, and above it for the wrong answer.
MAX_CENTROID = 0.5
LOSS_SETTINGS = {
    "focal": ("focal_gamma", "focal_alpha"),
    "asl": ("asl_gamma_positive", "asl_gamma_negative", "asl_margin"),
    "logit-adjusted": ("tau",),
}
CHOOSERS = "refit.decay_choices, refit.operating_point and a refit.head other than linear"
CHOOSE_NOTHING = "Add refit.decay_choices=[], refit.operating_point=default and refit.head=linear."
FINE_TUNING_ONLY = (
    "augment",
    "warp",
    "jitter",
    "smoothing",
    "frozen_layers",
    "backbone_lr",
    "layer_decay",
    "early_size",
)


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
    box_classes: list[str] = []
    least_confidence: NonNegative | None = None
    find_splits: bool = True
    image_list: str | None = None
    names_file: str | None = None
    phrases: dict[str, str] = {}
    plain_phrase: str = "a person"
    rename: dict[str, str] = {}
    boxes: str | None = None
    first_frame: Literal[0, 1] | None = None
    detect: str | None = None
    detector: str = "facebook/detr-resnet-50"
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
        "split_column",
        "identity_column",
        "class_column",
        "metadata",
        "ignore_columns",
        "categorical",
        "attribute_columns",
        "tags",
        "tag_separator",
        "box_columns",
        "box_format",
        "box_classes",
        "least_confidence",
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
    members: Annotated[list[str], Meta(max_length=4)] = []


class Stage1Settings(Section, frozen=True):
    method: Literal["finetune", "frozen", "queries", "join"] = "finetune"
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
    frame_discount: Fraction = 0.0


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
    compress: Literal["auto", "always", "never"] = "auto"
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
    focal_gamma: Gamma = 2.0
    focal_alpha: Share | None = None
    asl_gamma_positive: Gamma = 0.0
    asl_gamma_negative: Gamma = 4.0
    asl_margin: Rate = 0.05
    tau: Exponent = 1.0
    parameters: dict[str, Any] = {}  # of a user's own loss or head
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
    choose_on: Literal["unseen", "all"] = "unseen"
    frame_discount: Fraction = 0.0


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


class DistillSettings(Section, frozen=True):
    backbone: str = "mobilenetv3_large_100.ra_in1k"
    pretrained: bool = True
    height: Pixels = 192
    width: Pixels = 64
    frozen_share: Annotated[float, Meta(ge=0, lt=1)] = 0.4
    steps: Count = 1800
    batch_size: BatchSize = 32
    lr: Positive = 2e-3
    label_weight: NonNegative = 0.5
    max_images: Count = 6000
    seed: Whole = 0


class RunSettings(Section, frozen=True):
    """How work is done on this machine. Never inherited, and keyed only in a frozen pass's or detector's precision."""

    device: str = "auto"
    precision: Literal["auto", "fastest", "int8", "float32", "bfloat16", "float16"] = "auto"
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
    distill: DistillSettings = DistillSettings()
    run: RunSettings = RunSettings()


# These name files. A result depends on what is in them, not on where they lie.
LABEL_FILE_SETTINGS = ("data.file", "data.image_list", "data.names_file", "data.boxes")
WEIGHT_FILE_SETTINGS = ("model.weights", "stage1.init")


def with_point_settled(settings: Settings) -> RefitSettings:
    """Return the refit's settings with the head and the operating point that they mean for this kind of data."""
    refit, data = settings.refit, settings.data
    asked = refit.operating_point.strip().lower()
    if data.phrases and refit.head == "blend":  # one recipe serves data with phrases and without
        refit = replace(refit, head="words")
    if asked in ("auto", "count") and refit.head == "words":  # its thresholds are for counting already
        return replace(refit, operating_point="default")
    if asked != "auto":
        return refit
    return replace(refit, operating_point="count" if data.format in OWN_FORMATS else "mA-within-F1=3")


def chooses_on_validation(refit: RefitSettings) -> bool:
    """Return whether the refit needs validation labels, for its head or its tuning."""
    return refit.head != "linear" or tunes_on_validation(refit)


def tunes_on_validation(refit: RefitSettings) -> bool:
    """Return whether the refit picks a weight decay or thresholds on validation."""
    return bool(refit.decay_choices) or refit.operating_point.strip().lower() != "default"


def unread_settings(refit: RefitSettings) -> dict[str, str]:
    """Return the settings that this refit does not read, each with what it needs."""
    needs = {
        "memory": ("refit.head=memory", refit.head == "memory"),
        "positive_share": ("refit.sampling=balanced", refit.sampling == "balanced"),
        "rho": ("refit.reweight=disalign", refit.reweight == "disalign"),
        "strength": ("a refit.augment", refit.augment != "none"),
    }
    for loss, names in LOSS_SETTINGS.items():
        needs |= dict.fromkeys(names, (f"refit.loss={loss}", refit.loss == loss))
    return {f"refit.{name}": need for name, (need, is_met) in needs.items() if not is_met}


def refuse_unread(refit: RefitSettings, unread: dict[str, str]) -> None:
    """Refuse those of the `unread` settings that do not have their defaults."""
    messages = {}
    for name, need in unread.items():
        key = name.removeprefix("refit.").partition(".")[0]
        default = getattr(RefitSettings(), key)
        usual = f"refit.{key}={'none' if default is None else default}"
        messages[f"{name} has no effect without {need}. Use that, or {usual}."] = getattr(refit, key) != default
    _refuse(messages)


def check_refit_conflicts(refit: RefitSettings) -> None:
    """Refuse refit settings that cannot go together."""
    refuse_unread(refit, unread_settings(refit))
    _refuse(
        {
            "refit.max_step picks among GOAT rows, which refit.rows=plain leaves out.": (
                refit.rows == "plain" and refit.max_step is not None
            ),
            "refit.reweight takes the place of balanced draws; both would correct twice. Add refit.sampling=natural.": (
                refit.reweight != "none" and refit.sampling != "natural"
            ),
            "refit.decay_choices picks the weight decay, which refit.weight_decay fixes. Add refit.decay_choices=[].": (
                bool(refit.decay_choices and refit.weight_decay)
            ),
            "refit.loss=logit-adjusted takes the place of balanced draws and of refit.reweight; both would correct "
            "twice. Add refit.sampling=natural, with refit.reweight=none.": (
                refit.loss == "logit-adjusted" and (refit.sampling, refit.reweight) != ("natural", "none")
            ),
            "refit.attributes is empty. Name some, or set it to none for all.": refit.attributes == [],
        }
    )


def check_conflicts(settings: Settings) -> None:
    """Refuse any settings that cannot go together."""
    model, stage1, stage2, refit = settings.model, settings.stage1, settings.stage2, settings.refit
    on_pixels = [
        f"stage1.{name}" for name in FINE_TUNING_ONLY if getattr(stage1, name) != getattr(Stage1Settings(), name)
    ]
    has_two_rounds = settings.data.train_on == "train+val"
    check_refit_conflicts(refit)
    _refuse(
        {
            "stage1.gamma blends stage1.reweight=li, and has no effect without it.": (
                stage1.gamma != 1 and stage1.reweight != "li"
            ),
            "stage1.early_size and stage1.early_epochs go together. Set both or neither.": (
                bool(stage1.early_size) != bool(stage1.early_epochs)
            ),
            "stage1.early_epochs must be under stage1.epochs, so that training ends at the model's own size.": (
                stage1.early_epochs >= stage1.epochs
            ),
            f"{CHOOSERS} choose on validation images, which train+val-once gives to train. {CHOOSE_NOTHING} "
            "Or use data.train_on=train+val, which chooses first.": (
                chooses_on_validation(refit) and settings.data.train_on == "train+val-once"
            ),
            "stage1.final_epochs has no effect but in fine-tuning with data.train_on=train+val.": (
                stage1.final_epochs != Stage1Settings().final_epochs
                and not (has_two_rounds and stage1.method == "finetune")
            ),
            "stage1.warmup is a share of stage1.schedule=one-cycle, and has no effect without it.": (
                stage1.warmup != Stage1Settings().warmup and stage1.schedule != "one-cycle"
            ),
            "stage1.method=frozen passes over the images once, so it has no GOAT rows or windows. "
            "Add stage2.passes=0 and stage2.windows=none.": (
                stage1.method == "frozen" and (bool(stage2.passes) or stage2.windows != "none")
            ),
            "stage1.method=queries pools stored patches, so it needs model.pooling=stripes or regions, "
            "model.flip_average=false and stage2.windows=none.": (
                stage1.method == "queries"
                and (model.pooling not in STRIPED_POOLINGS or model.flip_average or stage2.windows != "none")
            ),
            f"stage1.method=queries trains no backbone and sees no pixels, so it has no {', '.join(on_pixels)}.": (
                stage1.method == "queries" and bool(on_pixels)
            ),
            "stage1.method=join and model.members go together, with two or more different members.": (
                (len(set(model.members)) < max(len(model.members), 2))
                if stage1.method == "join"
                else bool(model.members)
            ),
            "A joined model has no windows. Add stage2.windows=none.": (
                stage1.method == "join" and stage2.windows != "none"
            ),
            "Phrases are read on the features of --config siglip, whose stage1.method is queries.": (
                bool(settings.data.phrases) and stage1.method != "queries"
            ),
            "run.precision=int8 is for a frozen backbone, and this one is fine-tuned. Use --precision auto.": (
                settings.run.precision == "int8" and stage1.method == "finetune"
            ),
            "run.precision=int8 runs on the CPU. Leave out run.device, or use --precision auto.": (
                settings.run.precision == "int8" and settings.run.device not in ("auto", "cpu")
            ),
            "stage1.init and model.weights both give the first weights. Set only one of them.": bool(
                stage1.init and model.weights
            ),
            "With stage2.passes=0 there are no GOAT rows for refit.rows=goat or refit.max_step.": (
                not stage2.passes and (refit.rows == "goat" or refit.max_step is not None)
            ),
            "refit.augment=metasaug learns from validation images, which these settings give to train.": (
                refit.augment == "metasaug" and settings.data.train_on != "train"
            ),
            "stage2.window_features and stage2.window_pca need stage2.windows: stripes, grid, pyramid or parts.": (
                stage2.windows == "none" and (stage2.window_features != "backbone" or stage2.window_pca is not None)
            ),
        }
    )


def _refuse(conflicts: dict[str, bool]) -> None:
    if found := [message for message, applies in conflicts.items() if applies]:
        raise AttrbankError("\n".join(found))
