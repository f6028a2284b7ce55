"""`audit`, `relabel` and `bank add` on PETA, with wrong labels put in.

usage: python benchmarks/labels.py PETA_FOLDER BANK [OTHER_BANK ...]

BANK is a bank of PETA from `--config quick`, in its cache. The flips are put into it with `relabel`, which on a frozen
backbone equals a fresh run. An OTHER_BANK was trained on, or relabelled with, the flipped.csv that this script writes,
and is only audited.
"""

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from attrbank.store.files import write_csv
from enlarged import enlarge
from measure import attrbank, timed
from peta_tables import flipped_labels, read_peta, write_table

SUSPECTS, RELABELLED, ADDED, REPEATS = 500, 1000, 1000, 3

peta, bank = read_peta(sys.argv[1]), Path(sys.argv[2])
flipped = flipped_labels(peta)
write_table("flipped.csv", peta, flipped)
flips = np.argwhere(flipped != peta.labels)
wrong = {(peta.path(row).name, peta.attributes[column]) for row, column in flips}
training_images = Counter(peta.identities[peta.indices("train")])
lone_images = {peta.path(row).name for row in flips[:, 0] if training_images[peta.identities[row]] == 1}
lone = {(image, attribute) for image, attribute in wrong if image in lone_images}
print(f"{len(wrong):,} flips, {len(wrong) / peta.labels[peta.indices('train')].size:.1%} of the training labels")


def seconds(*arguments):
    return timed(lambda: attrbank(*arguments), REPEATS)


def share(labels, among):
    return len(labels.intersection(among)) / len(labels)


def audit(path, cache):
    on = ["--bank", path, "--cache", cache]
    audit_seconds, answer = seconds("audit", "--split", "train", "--top", len(wrong), *on)
    refit_seconds, _ = seconds("refit", "--set", "refit.head=memory", "--force", *on)
    suspects = [(Path(suspect["image"]).name, suspect["attribute"]) for suspect in answer["suspects"]]
    print(
        f"audit of {path}: {share(set(suspects[:SUSPECTS]), wrong):.1%} of the first {SUSPECTS} are flips; "
        f"the first {len(wrong):,} hold {share(wrong, suspects):.1%} of all flips, "
        f"and {share(lone, suspects):.1%} of the {len(lone):,} on people with one training image; "
        f"{audit_seconds:.1f} s, {audit_seconds / refit_seconds:.2f} × a memory refit"
    )


def relabel(path, cache):
    places = flips[np.random.default_rng(0).permutation(len(wrong))[:RELABELLED]]
    for name, labels in (("there", flipped), ("back", peta.labels)):
        rows = ([peta.images[row], peta.attributes[column], labels[row, column]] for row, column in places)
        write_csv(cache / f"{name}.csv", ["image", "attribute", "label"], rows)
    on = ["--cache", cache, "--force", "--bank"]
    relabel_seconds, there = seconds("relabel", cache / "there.csv", *on, path)
    refit_seconds, first = seconds("refit", *on, path)
    back = attrbank("refit", *on, attrbank("relabel", cache / "back.csv", *on, there["path"])["path"])
    print(
        f"relabel of {sum(there['changed'].values()):,}: {relabel_seconds:.1f} s, "
        f"{relabel_seconds / refit_seconds:.2f} × a refit"
    )
    print(f"There and back gives the first figures: {back['metrics'] == first['metrics']}")


def add(cache):
    (cache / "new").mkdir()
    for row in range(ADDED):  # a byte more makes it another file
        (cache / "new" / f"{row}.png").write_bytes(peta.path(row).read_bytes() + b"\0")
    with_model = ["--cache", bank.parents[1]]
    attrbank("export", "--out", cache / "model", "--bank", bank, *with_model)
    pass_seconds, _ = seconds("predict", cache / "model", cache / "new", "--engine", "torch", "--out", cache / "p.csv")
    for title, parent in (("the bank", bank), ("one of ten times its size", enlarge(bank, cache / "large"))):
        add_seconds, child = seconds("bank", "add", cache / "new", "--force", "--bank", parent, *with_model)
        attrbank("clean", child["key"], "--yes", *with_model)
        print(
            f"bank add of {child['added']:,} to {title}: {add_seconds:.1f} s, "
            f"{add_seconds / pass_seconds:.2f} × predicting them"
        )


with TemporaryDirectory() as temporary:
    folder = Path(temporary)
    for audited in [attrbank("relabel", "flipped.csv", "--bank", bank, "--cache", folder)["path"], *sys.argv[3:]]:
        audit(audited, folder)
    relabel(bank, folder)
    add(folder)
