"""audit, suggest and extend, on imported synthetic features whose right labels are known."""

import json

import numpy as np
import pytest

import attrbank
from attrbank.heads import extend
from helpers import cli, read_csv, refusal, without_torch, write_rows

COUNT = 1800
NAMES = np.array([f"{index}.jpg" for index in range(COUNT)])
SPLIT = np.resize([0] * 9 + [1] * 3 + [2] * 3, COUNT)
PERSON = np.arange(COUNT) // 3
RNG = np.random.default_rng(0)
LOOKS = RNG.normal(size=(COUNT // 3, 8))[PERSON]
FEATURES = (LOOKS + 0.15 * RNG.normal(size=LOOKS.shape)).astype(np.float32)
TRUTH = (LOOKS[:, :2] > 0.3).astype(np.int8)
RARE = (LOOKS[:, 5] > 1.5).astype(np.int8)


def imported(labels=TRUTH, features=FEATURES):
    np.savez("bank.npz", features=features, labels=labels, split=SPLIT, identities=PERSON, images=NAMES)
    return attrbank.import_bank("bank.npz")["path"]


@pytest.mark.slow
@pytest.mark.parametrize("by", ["image", "identity"])
def test_audit_finds_flipped_labels_without_torch(by):
    units = np.arange(COUNT) if by == "image" else PERSON
    flipped = (SPLIT == 0) & (np.random.default_rng(1).random(COUNT)[units] < 0.05)
    labels = TRUTH.copy()
    labels[flipped, 0] ^= 1
    done = without_torch("audit", "--bank", imported(labels), "--split", "train", "--top", 30, "--json")
    answer = json.loads(done.stdout)
    assert answer["judged_by"] == by and {suspect["split"] for suspect in answer["suspects"]} == {"train"}
    assert sum(suspect["image"] in NAMES[flipped] for suspect in answer["suspects"]) >= 18  # chance gives under 1


def test_audit_lists_near_duplicates_that_cross_splits_or_disagree():
    features = np.random.default_rng(2).normal(size=(COUNT, 64)).astype(np.float32)
    labels = np.resize(np.array([[0, 0], [0, 0], [1, 1]], np.int8), (COUNT, 2))
    features[12], features[17], features[31] = features[0], features[15], features[30]
    pairs = attrbank.audit_labels(bank=imported(labels, features))["duplicates"]
    found = {(*sorted(pair["images"]), len(set(pair["splits"])), len(pair["disagree"])) for pair in pairs}
    assert found == {("0.jpg", "12.jpg", 2, 0), ("15.jpg", "17.jpg", 1, 2)}


def few(count=15):
    train = np.flatnonzero(SPLIT == 0)[::3]
    rows = [*train[RARE[train] == 1][:5], *train[RARE[train] == 0][:count]]
    return write_rows("few.csv", ["image", "rare"], zip(NAMES[rows], RARE[rows], strict=True))


def test_suggest_picks_unlabelled_training_images_that_differ_and_lie_near_the_boundary():
    picked = attrbank.suggest_labels(few(), count=40, out="next.csv", bank=imported())["images"]
    rows, given = np.flatnonzero(np.isin(NAMES, picked)), read_csv("few.csv")
    assert len(rows) == 40 and not SPLIT[rows].any() and not {row["image"] for row in given} & set(picked)
    assert len(set(PERSON[rows])) >= 32 and LOOKS[rows, 5].mean() > 0.4
    saved = read_csv("next.csv")
    assert saved[:40] == [{"image": name, "rare": ""} for name in picked]
    assert sorted(map(str, saved[40:])) == sorted(map(str, given))


def test_extend_does_not_score_a_handful_and_takes_a_heads_key(monkeypatch):
    head = attrbank.run_refit(bank=imported())
    answer = attrbank.run_extend(few(), from_key=head["key"])
    assert answer["metrics"]["extended"]["test"]["mA"] is None and "Too few test labels" in "".join(answer["remarks"])
    fit = extend.fit_logistic
    monkeypatch.setattr(extend, "fit_logistic", lambda *given: (fit(*given)[0], False))
    assert "not converged" in cli("extend", few(16), "--from", head["key"]).stdout
    write_rows("outside.csv", ["image", "rare"], [["0.jpg", 1], ["elsewhere.jpg", 0]])
    assert "bank add" in refusal("extend", "outside.csv", "--from", head["key"])


def test_extend_takes_a_table_by_identity_and_a_memory_head(tiny):
    rows = read_csv(tiny.dataset.root / "labels.csv")
    write_rows("people.csv", ["identity", "cap"], {row["identity"]: row["long_hair"] for row in rows}.items())
    write_rows("images.csv", ["image", "cap"], [[row["image"], row["long_hair"]] for row in rows])
    by_image = attrbank.run_extend("images.csv", bank=tiny.bank)
    assert attrbank.run_extend("people.csv", bank=tiny.bank)["key"] == by_image["key"]
    memory = attrbank.run_extend("people.csv", bank=tiny.bank, settings={"refit.head": "memory"})
    assert memory["key"] != by_image["key"] and "vote" in memory["blend"]
