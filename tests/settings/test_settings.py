from pathlib import Path

import pytest

from attrbank.resolve.request import Request
from attrbank.settings.schema import check_conflicts
from attrbank.settings.values import assignment, checked, preset_folder, to_flat
from helpers import refusal


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("refit.lr", "1e-2", 0.01),
        ("refit.lr", ".5", 0.5),
        ("refit.lr", "1", 1.0),
        ("stage1.flip", "False", False),
        ("stage1.lr_steps", "3,8", [3, 8]),
        ("stage1.lr_steps", "[]", []),
        ("refit.max_rows", "none", None),
        ("refit.augment", "none", "none"),
        ("refit.attributes", "hat,Skirt&Dress", ["hat", "Skirt&Dress"]),
        ("data.attributes", "all", "all"),
        ("data.sheet", "2024", "2024"),
        ("data.coding", "-1/1", "-1/1"),
    ],
)
def test_values_are_read_as_typed(name, text, value):
    assert checked(name, text) == value
    assert checked(*assignment(name, value).split("=", 1)) == value


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("--set", "refit.stepz=3", "Did you mean refit.steps?"),
        ("--set", "stage_1.lr=3", "Did you mean stage1.lr?"),
        ("--set", "epochs=3", "Did you mean stage1.epochs?"),
        ("--set", "refit.lr=-1", "> 0"),
        ("--set", "decorrelate.lambdas=0", "> 0"),
        ("--set", "refit.lr=nan", "refit.lr cannot be"),
        ("--set", "refit.rows=goats", "expected one of"),
        ("--set", "refit.loss=hinge", "expected one of bce, eq4"),
        ("--set", "refit.loss=logit-adjusted", "would correct twice"),
        ("--set", "refit.focal_gamma=1", "no effect without refit.loss=focal"),
        ("--set", "refit.rho=2", "no effect without refit.reweight=disalign"),
        ("--set", "refit.strength=2", "no effect without a refit.augment"),
        ("--set", "refit.parameters.k=2", "no effect without a loss or head of your own"),
        ("--set", "refit.parameters.k=nan", "expected a finite number"),
        ("--set", "refit.reweight=li", "refit.sampling=natural"),
        ("--set", "stage1.gamma=0.5", "stage1.reweight=li"),
        ("--config", "cpus", "Did you mean cpu?"),
        ("--config", "typo.toml", "typo.toml: There is no setting stage1.epoch. Did you mean stage1.epochs?"),
        ("--config", "broken.toml", "line 1"),
        ("--dataset", "pa-100k", "Did you mean pa100k?"),
    ],
)
def test_bad_settings_are_refused_before_any_work(option, value, words):
    Path("typo.toml").write_text("[stage1]\nepoch = 3")
    Path("broken.toml").write_text("[stage1\n")
    assert words in refusal("run", *["--dataset", "demo"] * (option != "--dataset"), option, value)
    assert not Path("cache").exists()


def test_later_layers_win():
    Path("mine.toml").write_text("[stage1]\nepochs = 7\nlr = 0.5")
    settings = Request.parse(
        {"dataset": "peta", "config": ["cpu", "mine.toml"], "settings": {"stage1.lr": 0.25}}
    ).settings()
    assert (settings.data.format, settings.model.height, settings.stage1.epochs, settings.stage1.lr) == (
        "peta",
        128,
        7,
        0.25,
    )


def test_every_preset_goes_with_every_recipe():
    for dataset in preset_folder("datasets").glob("*.toml"):
        for recipe in preset_folder("recipes").glob("*.toml"):
            settings = Request.parse({"dataset": dataset.stem, "config": recipe.stem}).settings()
            check_conflicts(settings)
            assert settings.data.name == dataset.stem


def test_the_full_recipe_is_the_papers():
    expected = {"model.backbone": "convnext_base.fb_in22k", "model.height": 256, "model.width": 192, "stage1.lr": 1e-4}
    expected |= {
        "stage1.epochs": 30,
        "stage1.lr_steps": [3],
        "stage2.passes": 18,
        "stage2.steps": 20,
        "refit.loss": "eq4",
    }
    flat = to_flat(Request.parse({"dataset": "rap"}).settings())
    assert {name: flat[name] for name in expected} == expected
