import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import attrbank
from attrbank.bank.snapshot import SnapshotWriter
from attrbank.network.tower import Tower
from helpers import SMALL_NETWORK, SMALL_QUICK, SPECIMENS, cli, draw_images, reader_of, refusal, run_quick, write_rows


@pytest.mark.slow
@pytest.mark.parametrize(("config", "settings"), [(None, SMALL_NETWORK), ("quick", SMALL_QUICK)])
def test_only_new_images_pass_through_the_model_and_known_people_keep_their_split(tiny, monkeypatch, config, settings):
    root = tiny.dataset.root
    table = pd.read_csv(root / "labels.csv").drop(columns="split")
    table[:500].to_csv(root / "first.csv", index=False)
    table[450:].to_csv(root / "more.csv", index=False)
    run = attrbank.run_all(dataset=root / "first.csv", config=config, settings=settings)
    passed, pooled = [], Tower.pooled
    monkeypatch.setattr(Tower, "pooled", lambda tower, pixels: passed.append(len(pixels)) or pooled(tower, pixels))
    added = attrbank.add_to_bank(root / "more.csv", from_key=run["stage2"]["key"])
    assert (added["added"], added["skipped"], sum(passed)) == (100, 50, 100)
    old, new = reader_of(run["stage2"]["path"]), reader_of(added["path"])
    assert attrbank.verify_bank(bank=added["path"])["ok"] and np.array_equal(new.split[:500], old.split)
    by_name = table.set_index("image").loc[new.names].assign(split=new.split, number=new.identities)
    assert (by_name.groupby("identity")[["split", "number"]].nunique() == 1).all(axis=None)
    assert by_name.number.nunique() == by_name.identity.nunique() and new.split[500:].any()
    assert np.array_equal(by_name[new.meta.attributes], new.labels)

    head = attrbank.run_refit(from_key=added["key"])
    attrbank.export_model("model", from_key=head["key"], with_memory=True)
    scored = attrbank.evaluate("model", dataset=root / "labels.csv", split="test", resamples=0)
    assert scored["metrics"] and head["metrics"] != run["metrics"]
    assert attrbank.add_to_bank(root / "more.csv", from_key=added["key"])["key"] == added["key"]


def test_an_added_image_has_the_features_that_a_banked_copy_has(tiny):
    Path("new").mkdir()
    Path("new/copy.jpg").write_bytes(tiny.dataset.path(599).read_bytes() + b"\0")  # the same pixels, another digest
    write_rows("new/labels.csv", ["image", "split", "hat"], [["copy.jpg", "test", 1]])
    bank = reader_of(attrbank.add_to_bank("new", **tiny.options)["path"])
    np.testing.assert_allclose(bank.stage1_logits[-1], bank.stage1_logits[599], atol=1e-2)
    codes = bank.array("attributes/0/held_out").read().astype(int)
    assert np.abs(codes[-1] - codes[-2]).max() <= 1 and bank.labels[-1].tolist() == [1] + [-1] * 11


def test_the_columns_of_an_added_table_can_be_named(tiny):
    draw_images(Path("new"), ["a.png", "b.png"])
    rows = [["a.png", 1, "test", "lobby", 7], ["b.png", 0, "train", "yard", 8]]
    write_rows("new/labels.csv", ["image", "hat", "part", "place", "badge"], rows)
    columns = {"data.split_column": "part", "data.metadata": ["place"], "data.identity_column": "badge"}
    added = attrbank.add_to_bank("new", bank=tiny.bank, settings=columns)
    assert (added["splits"]["train"], added["splits"]["test"]) == (1, 1)
    assert reader_of(added["path"]).labels[-2:, 0].tolist() == [1, 0]


@pytest.mark.slow
def test_unlabelled_images_are_suggested_shown_and_then_labelled(quick):
    draw_images(Path("new"), [f"{index:05d}.png" for index in range(8)])
    child = attrbank.add_to_bank("new", bank=quick.bank)
    write_rows("hats.csv", ["image", "hat"], [["images/00000.jpg", 1]])
    picked = attrbank.suggest_labels("hats.csv", count=20, out="next.html", from_key=child["key"])["images"]
    assert sorted(picked) == [f"new/{index:05d}.png" for index in range(8)]
    assert "attrbank relabel" in Path("next.html").read_text("utf-8")
    write_rows("hats.csv", ["image", "hat"], [[name, "yes"] for name in picked])
    labelled = attrbank.relabel_bank("hats.csv", from_key=child["key"])
    assert labelled["changed"]["train"] == 8 and attrbank.verify_bank(bank=labelled["path"])["ok"]
    cli("clean", quick.bank.name, quick.result["key"], child["key"], "--yes")
    assert attrbank.verify_bank(bank=labelled["path"])["ok"]


def test_a_failure_half_way_leaves_the_parent_whole(tiny, monkeypatch):
    draw_images(Path("new"), ["a.png", "b.png"])
    Path("new/c.png").write_bytes(b"no image")
    assert "nothing was added" in refusal("bank", "add", "new", "--bank", tiny.bank)
    Path("new/c.png").unlink()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(SnapshotWriter, "finish", lambda *_: 1 / 0)
        attrbank.add_to_bank("new", bank=tiny.bank)
    assert attrbank.verify_bank(bank=tiny.bank)["ok"] and attrbank.add_to_bank("new", bank=tiny.bank)["added"] == 2


def test_a_bank_of_format_1_takes_images():
    for kind in ("model", "bank"):
        shutil.copytree(SPECIMENS / "1" / kind, f"cache/{kind}")
    attrbank.check_data(dataset="demo", config=SPECIMENS / "1/settings.toml")  # draws the bank's images
    draw_images(Path("new"), ["a.png", "b.png"])
    child = attrbank.add_to_bank("new", bank="cache/bank")
    assert child["added"] == 2 and attrbank.verify_bank(bank=child["path"])["ok"]


def test_a_folder_for_each_class_is_added_with_its_classes():
    for folder, count in (("first", 15), ("more", 2)):
        draw_images(Path(folder), [f"{kind}/{number}.png" for kind in ("cap", "helmet") for number in range(count)])
    run_quick("first")
    bank = reader_of(attrbank.add_to_bank("more", dataset="first")["path"])
    assert bank.labels[30:].tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]
