"""The settings of the two rounds of `data.train_on=train+val`.

The first is a usual run on train alone, and all that is chosen is chosen on its validation images. The second goes on
from its model with those images too, and takes those choices as they are.
"""

from pathlib import Path

from msgspec.structs import replace as with_fields

from attrbank.bank.reader import FIRST_ROUND
from attrbank.settings.schema import Settings, Stage1Settings
from attrbank.store.result import IMAGE_DIGESTS, Result

RATE_SHARE = 0.4  # of the first round's rates: enough to learn new images, and too little to undo the old


def first_round(settings: Settings) -> Settings:
    """The settings of the run that holds validation out."""
    return with_fields(
        settings,
        data=with_fields(settings.data, train_on="train"),
        stage1=with_fields(settings.stage1, final_epochs=Stage1Settings().final_epochs),
    )


def second_round(model_folder: str, settings: Settings) -> Settings:
    """What stage 1 does in the second round."""
    recipe = settings.stage1
    recipe = with_fields(
        recipe,
        init=model_folder,
        epochs=recipe.final_epochs,
        early_epochs=0,
        early_size=None,
        schedule="one-cycle",
        lr=RATE_SHARE * recipe.lr,
        backbone_lr=RATE_SHARE * (recipe.backbone_lr or recipe.lr),
    )
    return with_fields(settings, stage1=recipe)


def keep_first_round(first: Result, bank: Path) -> None:
    """Put the first round's bank inside the second's, so that a refit can make its choices wherever that is copied."""
    for name in first.manifest.files.keys() - {IMAGE_DIGESTS}:
        target = bank / FIRST_ROUND / name
        target.parent.mkdir(parents=True, exist_ok=True)
        first.share(name, target)
