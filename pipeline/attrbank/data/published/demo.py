"""The `demo` data set: synthetic pedestrians with rare and correlated attributes, drawn on first use."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from attrbank.core.labels import SPLITS
from attrbank.core.messages import AttrbankError
from attrbank.data.dataset import Dataset
from attrbank.execution.progress import Progress
from attrbank.settings.schema import DataSettings
from attrbank.store.cache import locked
from attrbank.store.files import replace_folder, write_csv

GROUPS = {
    "head": ["hat", "long_hair", "glasses"],
    "upper": ["red_top", "short_sleeves", "stripes", "scarf"],
    "lower": ["skirt", "shorts"],
    "shoes": ["boots"],
    "carried": ["backpack", "handbag"],
}
ATTRIBUTES = [name for members in GROUPS.values() for name in members]
WIDTH, HEIGHT = 48, 96
SHARES = (0.6, 0.15, 0.25)  # of the splits
VIEWS_PER_IDENTITY = 2
HIDDEN_SHARE = 0.15  # of true attributes that a picture does not show, so that no classifier can be certain

Colour = tuple[int, ...]


@dataclass(frozen=True)
class Person:
    has: dict[str, bool]
    colours: dict[str, Colour]


def invent_person(rng: np.random.Generator) -> Person:
    """Sample a synthetic person's attributes and colours."""

    def chance(probability: float) -> bool:
        return bool(rng.random() < probability)

    long_hair, summer = chance(0.35), chance(0.4)
    skirt = chance(0.4 if long_hair else 0.02)
    has = {
        "hat": chance(0.1),
        "long_hair": long_hair,
        "glasses": chance(0.05),
        "red_top": chance(0.2),
        "short_sleeves": chance(0.9 if summer else 0.15),
        "stripes": chance(0.06),
        "scarf": chance(0.01 if summer else 0.07),
        "skirt": skirt,
        "shorts": not skirt and chance(0.35 if summer else 0.02),
        "boots": chance(0.02 if summer else 0.12),
        "backpack": chance(0.25),
        "handbag": chance(0.2 if long_hair else 0.02),
    }
    colours = {part: _colour(rng, (20, 20, 20), (150, 230, 230)) for part in ("top", "bottom", "extra")}
    colours["bag"] = _colour(rng, (10, 10, 10), (70, 70, 70))
    colours |= {"red": _colour(rng, (170, 10, 10), (255, 80, 80)), "hair": _colour(rng, (10, 5, 0), (110, 70, 40))}
    tone = rng.uniform(0.45, 1)
    return Person(has, colours | {"skin": (int(245 * tone), int(200 * tone), int(165 * tone))})


def draw_person(person: Person, rng: np.random.Generator) -> Image.Image:
    """Draw one view of a synthetic person."""
    shown = {name: has and rng.random() >= HIDDEN_SHARE for name, has in person.has.items()}
    image = Image.new("RGB", (WIDTH, HEIGHT), _colour(rng, (110, 110, 110), (190, 190, 190)))
    pen, colours = ImageDraw.Draw(image), person.colours
    centre, top = WIDTH // 2 + int(rng.integers(-3, 4)), int(rng.integers(2, 7))

    def box(left: int, upper: int, right: int, lower: int, colour: Colour, paired: bool = False) -> None:
        pen.rectangle((centre + left, top + upper, centre + right, top + lower), colour)
        if paired:
            pen.rectangle((centre - right, top + upper, centre - left, top + lower), colour)

    shirt = colours["red" if shown["red_top"] else "top"]
    if shown["backpack"]:
        box(8, 20, 20, 42, colours["bag"])
    box(-8, 2, 8, 24 if shown["long_hair"] else 8, colours["hair"])
    box(-5, 6, 5, 18, colours["skin"])
    box(-9, 20, 9, 48, shirt)
    box(10, 21, 13, 47, colours["skin"], paired=True)
    box(10, 20, 13, 28 if shown["short_sleeves"] else 44, shirt, paired=True)
    box(2, 49, 8, 84, colours["skin"], paired=True)
    if shown["skirt"]:
        corners = ((-9, 49), (9, 49), (14, 68), (-14, 68))
        pen.polygon([(centre + x, top + y) for x, y in corners], colours["bottom"])
    else:
        box(1, 49, 9, 62 if shown["shorts"] else 83, colours["bottom"], paired=True)
    box(1, 72 if shown["boots"] else 84, 9, 88, (35, 25, 20), paired=True)
    for line in (27, 35, 43) if shown["stripes"] else ():
        box(-9, line, 9, line + 2, (240, 240, 240))
    extras = {
        "hat": (-11, 0, 11, 6, colours["extra"]),
        "glasses": (-6, 9, 6, 12, (10, 10, 10)),
        "scarf": (-8, 17, 8, 23, (240, 210, 40)),
        "handbag": (-20, 44, -11, 56, colours["bag"]),
    }
    for name, shape in extras.items():
        if shown[name]:
            box(*shape)
    pixels = np.asarray(image) * rng.uniform(0.75, 1.15) + rng.normal(0, 10, (HEIGHT, WIDTH, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)[:, :: rng.choice([-1, 1])])


def _colour(rng: np.random.Generator, low: Colour, high: Colour) -> Colour:
    return tuple(rng.integers(low, high).tolist())


def read(root: Path, settings: DataSettings) -> Dataset:
    """Return the synthetic data set, and draw its images in `root` if they are not there yet."""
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
