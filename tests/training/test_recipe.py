"""The ingredients of `cpu-best` and `best`, and the refit's choices on validation."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import attrbank
from attrbank.evaluation.metrics import sigmoid
from attrbank.evaluation.operating import best_candidate
from attrbank.network.factory import blank_network, describe_network
from attrbank.network.network import Network
from attrbank.network.tower import freeze_layers
from attrbank.resolve.request import Request
from attrbank.settings.schema import ModelSettings, Stage1Settings, check_conflicts
from attrbank.training import fit
from attrbank.training.feasibility import check_input_sizes
from attrbank.training.fit import make_optimiser, make_schedule
from helpers import SMALL_NETWORK, TINY, cli, cli_json, dataset_of, head_of, refusal, separable, sets

SMALL_BEST = SMALL_NETWORK | {
    "refit.decay_choices": [0, 1],
    "model.backbone": "test_vit",
    "data.demo_images": 200,
    "model.height": 64,
    "model.width": 32,
    "stage1.epochs": 2,
    "stage1.early_epochs": 1,
    "stage1.early_size": [32, 16],
    "stage1.frozen_layers": 2,
    "run.precision": "float32",
}


def vit(**settings):
    model = ModelSettings(backbone="test_vit", height=64, width=32, feature_dim=4, **settings)
    return blank_network(describe_network(model, ["a", "b"])).eval()


def test_rates_fall_layer_by_layer_and_adamw_spares_vectors():
    network = vit()
    freeze_layers(network.backbone, 2)
    recipe = Stage1Settings(optimiser="adamw", lr=1.0, backbone_lr=0.1, layer_decay=0.5, weight_decay=0.05)
    groups = {
        p: (g["lr"], g["weight_decay"]) for g in make_optimiser(network, recipe).param_groups for p in g["params"]
    }
    found = {name: groups.get(parameter) for name, parameter in network.named_parameters()}
    assert found["projection.weight"] == (1.0, 0.05) and found["bias"] == (1.0, 0.0)
    assert found["backbone.blocks.5.mlp.fc1.weight"][0] == 2 * found["backbone.blocks.4.mlp.fc1.weight"][0]
    assert found["backbone.norm.weight"] == (0.1, 0.0)
    assert found["backbone.pos_embed"] is None and found["backbone.blocks.0.mlp.fc1.weight"] is None
    assert found["backbone.blocks.1.mlp.fc1.weight"] is not None


@pytest.mark.parametrize("steps", [1, 2, 10, 40])
def test_the_warmup_peaks_where_it_should_at_any_length(steps):
    recipe = Stage1Settings(epochs=1, lr=1.0, schedule="one-cycle", warmup=0.1)
    optimiser = make_optimiser(vit(), recipe)
    schedule, rates = make_schedule(optimiser, recipe, steps, 0), []
    for _ in range(steps):
        rates.append(schedule.get_last_lr()[0])
        optimiser.step()
        schedule.step()
    assert np.argmax(rates) == {10: 1, 40: 3}.get(steps, 0) and rates[-1] < 0.01


def test_the_first_bias_is_the_prior(tiny):
    still = {"stage1.first_bias": "prior", "stage1.lr": 1e-12, "stage1.epochs": 1}
    bias = load_file(attrbank.run_stage1(**tiny.with_settings(still))["path"] + "/model.safetensors")["bias"]
    assert bias.sigmoid().numpy() == pytest.approx(tiny.dataset.labels[:360].mean(axis=0), abs=1e-6)


def test_token_and_patches_and_the_flip_average():
    network, pixels = vit(pooling="token+patches", flip_average=True), torch.rand(2, 64, 32, 3) * 255
    tokens = network.backbone.forward_features(network.normalised(pixels))
    torch.testing.assert_close(network.pooled(pixels), torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1))
    assert not torch.allclose(network.pooled(pixels), network.pooled(pixels.flip(2)))
    for layers in ([], [-1]):
        torch.testing.assert_close(*(network.pooled_and_maps(view, layers)[0] for view in (pixels, pixels.flip(2))))


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["cpu-best", "cpu-final", "best"])
def test_the_presets_fit_their_backbones(preset):
    settings = Request.parse({"dataset": "peta", "config": preset}).settings()
    check_conflicts(settings)
    check_input_sizes(describe_network(settings.model, ["a"]), settings.stage1)
    assert "dinov2" in settings.model.backbone and settings.refit.operating_point != "default"


@pytest.mark.slow
def test_cpu_best_from_training_to_an_export_that_agrees(tiny, monkeypatch):
    sizes, first, forward = [], {}, Network.forward

    def watched(network, pixels):
        first.update({} if first else {name: value.clone() for name, value in network.state_dict().items()})
        sizes.append(tuple(pixels.shape[1:3]))
        return forward(network, pixels)

    monkeypatch.setattr(fit.Network, "forward", watched)
    options = {"dataset": "demo", "config": "cpu-best", "settings": SMALL_BEST, "cache": tiny.cache}
    result = attrbank.run_all(**options)
    assert list(dict.fromkeys(sizes)) == [(32, 16), (64, 32)]
    weights = load_file(result["stage1"]["path"] + "/model.safetensors")
    assert [
        torch.equal(weights[name], first[name]) for name in (f"backbone.blocks.{i}.mlp.fc1.weight" for i in (0, 1))
    ] == [True, False]
    attrbank.export_model("model", **options)
    assert attrbank.evaluate(operating_point="mA-within-F1=2", resamples=0, **options)["achieved"]["test"] is None
    scores = head_of(result).scores
    runner, dataset = attrbank.load_model("model", "cpu")._runner, dataset_of(**options)
    refit, stage1 = runner.logits([runner.bundle.pixels(dataset.image(index)) for index in scores.images])
    np.testing.assert_allclose(stage1, scores.stage1, atol=1e-4)
    assert np.median(np.abs(refit - scores.logits)) < 0.01  # the bank's rows are quantised and clipped


@pytest.mark.slow
def test_cpu_final_goes_on_from_cpu_bests_model_and_its_export_agrees_in_both_engines(tiny):
    options = {"dataset": "demo", "settings": SMALL_BEST, "cache": tiny.cache}
    result = attrbank.run_all(config="cpu-final", **options)
    assert attrbank.run_stage1(config="cpu-best", **options)["reused"]
    assert "vote" in result["blend"] and "val" in result["first_round"]
    attrbank.export_model("model", config="cpu-final", onnx=True, with_memory=True, calibrate=False, **options)
    scores, dataset = head_of(result).scores, dataset_of(config="cpu-final", **options)
    for engine in ("torch", "onnx"):
        found = attrbank.load_model("model", engine=engine).predict([dataset.path(index) for index in scores.images])
        assert np.median(np.abs(found.probabilities - sigmoid(scores.logits))) < 0.003


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model.pooling": "token+patches"}, "needs a class token"),
        ({"stage1.frozen_layers": 99}, "this backbone has 5 layers"),
        ({"stage1.early_epochs": 1}, "go together"),
        ({"stage1.early_epochs": 4, "stage1.early_size": "16,8"}, "must be under stage1.epochs"),
        ({"model.backbone": "test_vit", "stage1.early_epochs": 1, "stage1.early_size": "24,16"}, "stage1.early_size"),
        ({"stage1.warmup": 0.1, "stage1.schedule": "steps"}, "has no effect"),
        ({"stage1.accumulate": 17}, "2 images to each of 17 parts"),
        ({"refit.operating_point": "best-F1", "data.train_on": "train+val-once"}, "choose on validation"),
        ({"refit.operating_point": "bets"}, "expected default"),
        ({"refit.decay_choices": "0,1", "refit.weight_decay": 1}, "refit.decay_choices=[]"),
    ],
)
def test_ingredients_that_do_not_fit_are_refused(tiny, settings, words):
    assert words in refusal("run", "--dataset", "demo", "--cache", tiny.cache, *sets(TINY | settings))


def test_a_failed_download_names_the_setting(tiny, monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.models._builder.load_pretrained", unreachable)
    message = refusal("stage1", "--dataset", "demo", "--cache", tiny.cache, *sets(TINY | {"model.pretrained": True}))
    assert "Cannot download" in message and "model.weights" in message


def test_the_candidate_that_each_point_picks():
    figures = np.array([(80.0, 86.0), (86.0, 85.0), (88.0, 83.5), (89.0, 80.0)])
    points = ["best-F1", "mA-within-F1=1", "mA-within-F1=3", "mA-at-F1=84", "best-mA", "default"]
    assert [best_candidate(figures, point) for point in points] == [0, 1, 2, 1, 3, 3]


def test_the_chosen_decay_is_the_best_on_validation(tiny):
    alone = {decay: attrbank.run_refit(**tiny.with_settings({"refit.weight_decay": decay})) for decay in (0, 0.3, 30)}
    best = max(alone, key=lambda decay: alone[decay]["metrics"]["refit"]["val"]["mA"])
    chosen = attrbank.run_refit(**tiny.with_settings({"refit.decay_choices": [30, 0.3, 0]}))
    assert chosen["chosen"]["weight_decay"] == best != 30
    assert chosen["metrics"]["refit"]["test"] == pytest.approx(alone[best]["metrics"]["refit"]["test"], abs=0.2)


def test_the_operating_point_is_in_the_printed_figures_and_the_weights(tiny):
    command = ["refit", "--bank", tiny.bank, "--set", "refit.operating_point=best-F1"]
    moved, plain = cli_json(*command), tiny.result
    assert "Chosen on validation" in cli(*command).stdout
    assert moved["metrics"]["refit"]["val"]["F1"] > plain["metrics"]["refit"]["val"]["F1"]
    ours, theirs = head_of(moved), head_of(attrbank.run_refit(**tiny.options))
    np.testing.assert_allclose(
        ours.scores.logits - ours.classifier.tensors["bias"],
        theirs.scores.logits - theirs.classifier.tensors["bias"],
        atol=1e-4,
    )


def test_an_f1_out_of_reach_gives_the_best_one_and_ends_no_sweep(tiny, caplog):
    runs = attrbank.run_sweep({"refit.operating_point": ["mA-at-F1=99", "best-F1"]}, **tiny.options)["runs"]
    assert runs[0]["metrics"] == runs[1]["metrics"] and runs[0]["chosen"] == runs[1]["chosen"]
    assert "No thresholds give an F1 of 99" in caplog.text


def imported(name, data):
    np.savez(f"{name}.npz", **data)
    return cli_json("bank", "import", "--features", f"{name}.npz")["path"]


def test_test_labels_take_no_part_in_the_choice():
    data, settings = separable(1500), {"refit.operating_point": "mA-within-F1=3", "refit.decay_choices": [0, 1]}
    flipped = data | {"labels": np.where(data["split"][:, None] == 2, 1 - data["labels"], data["labels"])}
    one, other = (attrbank.run_refit(bank=imported(*each), settings=settings) for each in (("a", data), ("b", flipped)))
    assert one["metrics"]["refit"]["test"] != other["metrics"]["refit"]["test"]
    assert np.array_equal(head_of(one).classifier.tensors["bias"], head_of(other).classifier.tensors["bias"])


def test_a_memorised_stage1_is_warned_of_until_validation_chooses():
    data = separable()
    fitted = data["features"][:, :3] - 1.25
    memorised = np.where(data["split"][:, None] == 0, 12.0 * data["labels"] - 6, fitted)
    banks = [imported(name, data | {"logits": logits}) for name, logits in (("a", fitted), ("b", memorised))]
    assert ["memorised" in cli("refit", "--bank", bank).stderr for bank in banks] == [False, True]
    advice = cli("refit", "--bank", banks[1]).stderr.partition("choose: ")[2].split()
    assert len(advice) == 4 and "memorised" not in cli("refit", "--bank", banks[1], *advice).stderr
