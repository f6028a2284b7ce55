from pathlib import Path

import cvxpy
import numpy as np
import pytest

import attrbank
import layouts
from attrbank.data.windows import window_weights
from attrbank.evaluation.metrics import sigmoid
from attrbank.heads.decorrelation import (
    GroupPenalty,
    bias_only,
    group_numbers,
    hard_seen_labels,
    largest_lambda,
    solve_alternating,
    solve_proximal,
    window_shares,
)
from attrbank.heads.logistic import LogisticLoss
from helpers import SMALL_NETWORK, cli, cli_json, head_of, read_csv, reader_of, refusal, separable, sets, weight_of

GROUP_OF = np.array([0, 0, 1, 2])
PENALTY = GroupPenalty(GROUP_OF)


def problem(balanced):
    data = separable(count=150, attributes=4, dim=10)
    data["labels"][::9, 1] = -1
    return LogisticLoss(data["features"].astype(float), data["labels"], balanced), data


def convex_optimum(data, balanced, lam):
    weights, bias, total = cvxpy.Variable((4, 10)), cvxpy.Variable(4), 0
    for index, labels in enumerate(data["labels"].T):
        for side in (0, 1):
            margins = (2 * side - 1) * (data["features"][labels == side] @ weights[index] + bias[index])
            total += cvxpy.sum(cvxpy.logistic(-margins)) / (
                2 * (labels == side).sum() if balanced else (labels >= 0).sum()
            )
    penalty = sum(cvxpy.sum(cvxpy.norm(weights[np.flatnonzero(group == GROUP_OF)], axis=0)) for group in range(3))
    optimum = cvxpy.Problem(cvxpy.Minimize(total + lam * penalty)).solve(solver="CLARABEL")
    parameters = np.column_stack([weights.value, bias.value])
    return optimum, PENALTY.norms(parameters) < 1e-5, parameters


@pytest.mark.slow
@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize(
    ("solve", "lam"), [(solve_proximal, 0.04), (solve_alternating, 0.005), (solve_alternating, 0.03)]
)
def test_solvers_reach_cvxpys_optimum_with_exact_zeros(solve, lam, balanced):
    loss, data = problem(balanced)
    solution = solve(loss, PENALTY, lam, bias_only(loss), 0.002, 2000)
    norms = PENALTY.norms(solution.parameters)
    plain = lam if solve is solve_proximal else 2 * lam * norms.sum()
    optimum, unused, _ = convex_optimum(data, balanced, plain)
    assert solution.converged and solution.plain_lambda == pytest.approx(plain, rel=1e-3)
    assert loss.value(loss.logits(solution.parameters)) + plain * norms.sum() == pytest.approx(optimum, rel=1e-4)
    assert unused.sum() > 10 and np.array_equal(norms == 0, unused)
    if solve is solve_alternating:
        assert len(solution.objectives) > 10 and (np.diff(solution.objectives) <= 1e-14).all()


def test_the_largest_lambda_is_where_the_first_weight_appears():
    loss, _ = problem(False)
    top = largest_lambda(loss, PENALTY)
    found = [
        solve_proximal(loss, PENALTY, share * top, bias_only(loss), 1e-4, 500).parameters[:, :-1].any()
        for share in (1.01, 0.99)
    ]
    assert found == [False, True]


def flipped(seed):
    """Two groups of two attributes, each planted in its own window of 8 dimensions among 4 windows.

    The groups agree in 90% of the seen images and in 10% of the unseen ones.
    """
    rng, split = np.random.default_rng(seed), np.repeat([0, 1, 2], [400, 800, 800])
    first = rng.random((2000, 2)) < 0.5
    labels = np.hstack([first, first == (rng.random((2000, 2)) < np.where(split == 2, 0.1, 0.9)[:, None])]).astype(
        np.int8
    )
    features = rng.normal(size=(2000, 32))
    features[:, :4] += 1.6 * (labels[:, :2] @ np.array([[1, 1, 0.4, 0.4], [0.4, -0.4, 1, -1]]))
    features[:, 16:20] += 1.6 * (labels[:, 2:] @ np.array([[1, 1, 0.4, 0.4], [0.4, -0.4, 1, -1]]))
    np.savez("flipped.npz", features=features, labels=labels, split=split, names=["a::1", "a::2", "b::1", "b::2"])
    return attrbank.import_bank("flipped.npz")["path"], features


@pytest.mark.slow
def test_it_beats_l2_and_all_sharing_when_correlations_flip_and_looks_at_the_right_window():
    for seed in range(5):
        bank, features = flipped(seed)
        found = {
            penalty: attrbank.run_decorrelate(
                bank=bank, settings={"decorrelate.penalty": penalty, "decorrelate.groups": "names"}
            )
            for penalty in ("group", "l2", "shared")
        }
        unseen = {penalty: result["metrics"]["decorrelated"]["test"]["mAP"] for penalty, result in found.items()}
        assert found["group"]["selected_on"] == "hard_seen"
        assert unseen["group"] > max(unseen["l2"], unseen["shared"]), unseen
        heaviest = [window_shares(features, weight, 4).mean(axis=0).argmax() for weight in weight_of(found["group"])]
        assert heaviest == [0, 0, 2, 2]


def average_precision(logits, labels):
    """By its definition, in percent, averaged over attributes with both classes."""
    return 100 * np.mean(
        [
            np.mean([truth[(scores >= own) & (truth >= 0)].mean() for own in scores[truth == 1]])
            for scores, truth in zip(logits.T, labels.T, strict=True)
            if 0 in truth and 1 in truth
        ]
    )


@pytest.mark.parametrize("weighting", ["natural", "balanced"])
def test_the_command_stores_cvxpys_optimum_and_its_metrics(weighting):
    data, lam = separable(count=300, attributes=4, dim=10), 0.04
    data["features"] = (3 * data["features"] + 1).astype(np.float16).astype(np.float32)  # as a bank stores them
    np.savez("bank.npz", **data, names=["a::1", "a::2", "b::1", "c::1"])
    settings = {"groups": "names", "lambdas": [lam], "tolerance": 0.001, "weighting": weighting}
    result = attrbank.run_decorrelate(
        bank=attrbank.import_bank("bank.npz")["path"],
        settings={f"decorrelate.{name}": value for name, value in settings.items()},
    )
    train = data["split"] == 0
    spread = data["features"][train].std(axis=0)
    standard = (data["features"] - data["features"][train].mean(axis=0)) / spread
    optimum = convex_optimum(
        {"features": standard[train], "labels": data["labels"][train]}, weighting == "balanced", lam
    )[2]
    assert weight_of(result) * spread == pytest.approx(optimum[:, :-1], abs=0.005)
    assert result["selected"]["nonzero_share"] == (np.abs(optimum[:, :-1]) > 1e-5).mean()
    logits = standard @ optimum[:, :-1].T + optimum[:, -1]
    for code, split, subset in ((1, "val", "all_seen"), (2, "test", "unseen")):
        rows, scores = data["split"] == code, head_of(result).scores
        assert scores.logits[scores.split == code] == pytest.approx(logits[rows], abs=0.02)
        expected = pytest.approx(average_precision(logits[rows], data["labels"][rows]), abs=0.1)
        assert result["metrics"]["decorrelated"][split]["mAP"] == expected == result["selected"][subset]


def test_lambda_is_chosen_without_the_target():
    data, found = separable(), []
    for flip in (0, 1):
        np.savez(
            "bank.npz",
            **data | {"labels": np.where(data["split"][:, None] == 2, data["labels"] ^ flip, data["labels"])},
        )
        found.append(
            attrbank.run_decorrelate(
                bank=attrbank.import_bank("bank.npz")["path"], settings={"decorrelate.select": "all-seen"}
            )
        )
    assert np.array_equal(weight_of(found[0]), weight_of(found[1]))
    assert found[0]["selected"]["all_seen"] == max(point["all_seen"] for point in found[0]["lambdas"])
    assert found[1]["best"]["oracle"]["unseen"] == max(point["unseen"] for point in found[1]["lambdas"])


def test_hard_seen_images_go_against_their_class_or_the_other_groups():
    first = np.resize([0, 1], 400)
    against = np.arange(400) % 20 < 2
    labels, split = np.column_stack([first, first ^ against]).astype(np.int8), np.repeat([0, 1], 200)
    by_groups, by_class = (hard_seen_labels(labels, split, classes, np.array([0, 1])) for classes in (None, first))
    assert np.array_equal(by_groups, np.where(against[200:, None], labels[200:], -1))
    assert np.array_equal(by_class[:, 1], by_groups[:, 1]) and (by_class[:, 0] == -1).all()


def test_groups_from_files_and_their_faults(trained):
    def command(name, text):
        Path(name).write_text(text)
        return [
            "decorrelate",
            "--bank",
            trained.bank,
            "--set",
            f"decorrelate.groups={name}",
            "--set",
            "decorrelate.path_length=2",
        ]

    first = cli_json(*command("groups.toml", 'top = ["hat", "scarf"]'))
    assert cli_json(*command("groups.csv", "Group;Attribute\nTop;scarf\ntop;hat\n;boots")) == first | {"reused": True}
    assert group_numbers(["boots", "hat", "x", "scarf"], first["competing_groups"]).tolist() == [1, 0, 2, 0]
    assert "'hat' is in both a and b" in refusal(*command("g.toml", 'a = ["hat"]\nb = ["hat"]'))
    assert "no attribute 'hta'" in refusal(*command("g.toml", 'a = ["hta"]'))
    assert "per-attribute features" in refusal(
        "decorrelate", "--bank", trained.bank, "--set", "decorrelate.features=attribute"
    )
    assert "attrbank stage2" in refusal("decorrelate", "--bank", trained.bank, "--set", "decorrelate.features=window")
    done = cli(
        "decorrelate", "--bank", trained.bank, *sets({"decorrelate.iterations": 2, "decorrelate.solver": "alternating"})
    )
    assert "has not converged" in done.stderr and "Too few hard-seen images to score: hat" in done.stdout


def test_windows_average_by_area():
    weights = window_weights(np.float32([[0, 0, 1, 0.375], [0.5, 0.75, 1, 1], [0, 0, 0, 0]]), 4, 2)
    assert weights * 6 == pytest.approx(np.array([[2, 2, 1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0, 6], [0] * 8]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("windows", "width"),
    [
        ({}, None),
        ({"stage2.windows": "stripes", "stage2.window_layer": -4}, 4 * 32),
        ({"stage2.windows": "pyramid", "stage2.window_layer": -4, "stage2.window_pca": 3}, 21 * 3),
        ({"stage2.windows": "grid", "stage2.window_features": "histograms", "stage2.words": [6, 5, 4]}, 7 * (15 + 9)),
    ],
)
def test_a_decorrelated_head_exports_like_any_other(tiny, windows, width):
    bank = attrbank.run_stage2(**tiny.with_settings({"stage2.passes": 0, **windows}))["path"]
    result = attrbank.run_decorrelate(bank=bank, cache=tiny.cache, settings={"decorrelate.lambdas": [0.03]})
    attrbank.export_model("model", from_key=result["key"], cache=tiny.cache, calibrate=False)
    found = attrbank.load_model("model").predict(map(tiny.dataset.path, range(360, 400))).probabilities
    assert found == pytest.approx(sigmoid(head_of(result).scores.logits[:40]), abs=0.01)
    if width:
        assert reader_of(bank).array("images/windows").shape == (600, width)
        rows = read_csv(Path(result["path"]) / "localisation.csv")
        assert [sum(map(float, list(row.values())[1:])) for row in rows] == pytest.approx([1] * 12, abs=0.01)
    if width == 4 * 32:
        reader = reader_of(bank)
        features = reader.read("images/windows").astype(float)
        centred = features - features[reader.split == 0].mean(axis=0)
        for row, weight, labels in zip(rows, weight_of(result), reader.labels.T, strict=True):
            mass = np.abs(centred[(reader.split > 0) & (labels == 1)] * weight).reshape(-1, 4, 32).sum(axis=2)
            expected = (mass / mass.sum(axis=1, keepdims=True)).mean(axis=0)
            assert list(map(float, list(row.values())[1:])) == pytest.approx(expected, abs=0.001)


@pytest.mark.slow
def test_codebooks_and_pca_see_train_only(tmp_path):
    layouts.apy(tmp_path)
    histograms = {"stage2.window_features": "histograms", "stage2.words": [4, 4, 4], "stage2.window_pca": 2}
    options, banks = {"dataset": "apy", "data": ".", "settings": SMALL_NETWORK | histograms}, []
    for _ in range(2):
        banks.append(reader_of(attrbank.run_all(**options)["stage2"]["path"]))
        Path("ayahoo_test_images/ayahoo_test_0.jpg").write_bytes(
            Path("ayahoo_test_images/ayahoo_test_1.jpg").read_bytes()
        )
    for name in ("windows/codebook_colour", "windows/codebook_hog", "windows/pca_axes", "images/windows"):
        assert np.array_equal(banks[0].read(name), banks[1].read(name)) == name.startswith("windows/")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cub", "awa", "apy"])
def test_the_supplements_data_sets_run_end_to_end(tmp_path, name):
    getattr(layouts, name)(tmp_path / "data" / name)
    options = [
        "--dataset",
        name,
        *sets({"refit.least_labels": 0}),
        *sets(SMALL_NETWORK | {"stage2.window_pca": 2, "stage2.passes": 0, "decorrelate.path_length": 2}),
    ]
    bank = reader_of(cli_json("run", *options)["stage2"]["path"])
    result = cli_json("decorrelate", *options)
    classes, split, head = bank.read("images/class"), bank.read("images/split"), head_of(result)
    labels = bank.labels[split == 2][:, [bank.index(name) for name in head.meta.attributes]]
    expected = average_precision(head.scores.logits[head.scores.split == 2], labels)
    assert result["metrics"]["decorrelated"]["test"]["mAP"] == pytest.approx(expected)
    assert set(classes[split == 2]).isdisjoint(classes[split < 2])
    if name == "cub":
        assert result["localisation"]["windows"] == ["back", "left eye", "tail"]
        assert {shares[1] for shares in result["localisation"]["shares"].values()} == {0}
        assert "annotated parts" in refusal("export", "--from", result["key"], "--out", "model")
    if name == "awa":
        Path("names.txt").write_text("\n".join(Path(image).name for image in bank.read("images/name")))
        np.savetxt("features.txt", bank.read("images/labels") + 0.5)
        imported = cli_json("bank", "import", "--features", "features.txt", "--images", "names.txt", "--dataset", "awa")
        assert (
            cli_json("decorrelate", "--bank", imported["path"], "--set", "decorrelate.path_length=1")[
                "competing_groups"
            ]
            == bank.meta.groups
        )
