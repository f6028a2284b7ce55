"""The synthetic `demo` data set, drawn into its folder on first use."""

import shutil
from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.labels import SPLITS
from attrbank.data.dataset import Dataset
from attrbank.data.synthetic import ATTRIBUTES, GROUPS, VIEWS_PER_IDENTITY, draw_person, invent_person
from attrbank.execution.progress import Progress
from attrbank.settings.data import DataSettings
from attrbank.store.files import replace_folder
from attrbank.store.locks import locked
from attrbank.store.spreadsheet import write_csv

SHARES = (0.6, 0.15, 0.25)


def read(root: Path, settings: DataSettings) -> Dataset:
    rng, count = np.random.default_rng(settings.seed), settings.demo_images
    people = [invent_person(rng) for _ in range(count // VIEWS_PER_IDENTITY)]
    identities = rng.integers(len(people), size=count)
    labels = np.array([[people[identity].has[name] for name in ATTRIBUTES] for identity in identities], np.int8)
    # Split by image, as PETA is, so that some test identities are seen and some are not.
    split = np.searchsorted(np.cumsum(SHARES) * count, np.arange(count), side="right").astype(np.int8)
    names = [f"images/{index:05d}.jpg" for index in range(count)]

    def draw(folder: Path) -> None:
        (folder / "images").mkdir(parents=True)
        with Progress("Drawing synthetic images", count, "images") as bar:
            for name, identity in zip(names, identities, strict=True):
                draw_person(people[identity], rng).save(folder / name, quality=90)
                bar.update()
        rows = zip(names, split.tolist(), identities.tolist(), labels.tolist(), strict=True)
        cells = ([name, SPLITS[part], identity, *row] for name, part, identity, row in rows)
        write_csv(folder / "labels.csv", ["image", "split", "identity", *ATTRIBUTES], cells)

    if not (root / "labels.csv").exists() or len(list((root / "images").glob("*.jpg"))) != count:
        with locked(root.absolute()):
            if not root.exists() or not any(root.iterdir()):
                unfinished = root.absolute().with_name(f".{root.absolute().name}.drawing")
                shutil.rmtree(unfinished, ignore_errors=True)
                draw(unfinished)
                replace_folder(unfinished, root.absolute())
            elif len(list((root / "images").glob("*.jpg"))) != count:
                raise AttrbankError(
                    f"{root} is neither empty nor the demo's {count} images. Remove it, or name another --data."
                )
    return Dataset(root, names, labels, list(ATTRIBUTES), split, dict(GROUPS), identities=identities)
