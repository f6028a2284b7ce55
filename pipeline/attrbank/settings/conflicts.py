"""Settings that cannot go together, refused before any stage starts."""

from attrbank.core.errors import AttrbankError
from attrbank.settings.schema import RefitSettings, Settings, Stage1Settings

CHOOSERS = "refit.decay_choices, refit.operating_point and refit.head=memory"
CHOOSE_NOTHING = "Add refit.decay_choices=[], refit.operating_point=default and refit.head=linear."


def chooses_on_validation(refit: RefitSettings) -> bool:
    """Return whether the refit needs validation labels, for its head or its tuning."""
    return refit.head != "linear" or tunes_on_validation(refit)


def tunes_on_validation(refit: RefitSettings) -> bool:
    """Return whether the refit picks a weight decay or thresholds on validation."""
    return bool(refit.decay_choices) or refit.operating_point.strip().lower() != "default"


def check_refit_conflicts(refit: RefitSettings) -> None:
    """Refuse refit settings that cannot go together."""
    _refuse(
        {
            "refit.positive_share has no effect with refit.sampling=natural. Set only one of them.": (
                refit.sampling == "natural" and refit.positive_share != 0.5
            ),
            "refit.max_step picks among GOAT rows, which refit.rows=plain leaves out.": (
                refit.rows == "plain" and refit.max_step is not None
            ),
            "refit.reweight takes the place of balanced draws; both would correct twice. Add refit.sampling=natural.": (
                refit.reweight != "none" and refit.sampling != "natural"
            ),
            "refit.decay_choices picks the weight decay, which refit.weight_decay fixes. Add refit.decay_choices=[].": (
                bool(refit.decay_choices and refit.weight_decay)
            ),
            "refit.memory has no effect without refit.head=memory.": refit.memory != "auto" and refit.head != "memory",
            "refit.attributes is empty. Name some, or set it to none for all.": refit.attributes == [],
        }
    )


def check_conflicts(settings: Settings) -> None:
    """Refuse any settings that cannot go together."""
    stage1, stage2, refit = settings.stage1, settings.stage2, settings.refit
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
            "stage1.init and model.weights both give the first weights. Set only one of them.": bool(
                stage1.init and settings.model.weights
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
