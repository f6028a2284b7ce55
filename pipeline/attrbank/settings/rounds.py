"""`data.train_on=train+val` takes two rounds.

The first is a usual run on train alone, and all that is chosen is chosen on its validation images. The second goes on
from its model with those images too, and takes those choices as they are.
"""

from msgspec.structs import replace as with_fields

from attrbank.settings.schema import Settings, Stage1Settings

RATE_SHARE = 0.4  # of the first round's rates: enough to learn new images, and too little to undo the old


def first_round(settings: Settings) -> Settings:
    return with_fields(
        settings,
        data=with_fields(settings.data, train_on="train"),
        stage1=with_fields(settings.stage1, final_epochs=Stage1Settings().final_epochs),
    )


def going_on_from(model_folder: str, settings: Settings) -> Settings:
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
