"""Synthetic crops whose file names tell the truth about them."""

import sqlite3
from contextlib import closing
from pathlib import Path

from PIL import Image

from helpers import SMALL_STUDENT, look_of
from tiny_hub import SMALL_WORDS

APP_SETTINGS = SMALL_WORDS | SMALL_STUDENT
TOPS = ("red", "green", "blue")
COUNT = 300


def write_figures(folder, count=COUNT):
    """Each has a folder, and so is a person. Look-alikes would be held out together, and with them a whole colour."""
    for person in range(count):
        picture = look_of(person)
        picture.paste(Image.blend(picture, Image.new("RGB", picture.size, TOPS[person % 3]), 0.6).crop((0, 0, 32, 32)))
        (folder / f"{person:03d}").mkdir(parents=True)
        picture.save(folder / f"{person:03d}/{TOPS[person % 3]}.png")


def is_red(name):
    return "yes" if "red" in name else "no"


def recorded(folder, attribute):
    """Return the latest answer by picture id, read from the file as docs/formats.md specifies it."""
    with closing(sqlite3.connect(Path(folder, "cache.answers.sqlite"))) as database:
        rows = database.execute("SELECT picture, answer FROM answers WHERE attribute = ? ORDER BY rowid", [attribute])
        latest = {f"p{picture % 2**64:016x}": answer for picture, answer in rows}
    return {picture: {1: "yes", 0: "no", -1: "unknown"}[answer] for picture, answer in latest.items() if answer != -2}
