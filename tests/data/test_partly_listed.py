from pathlib import Path

import numpy as np

from attrbank.data.load import load_dataset
from attrbank.settings.schema import DataSettings
from helpers import draw_images, write_rows


def load(names, listed, file="crops", **settings):
    draw_images(Path("crops"), names)
    write_rows("crops/labels.csv", ["image", "hat"], [[name, number % 2] for number, name in enumerate(listed)])
    return load_dataset(DataSettings(format="auto", file=str(Path(file).resolve()), **settings), Path("crops"))


def test_phrases_keep_the_crops_that_a_folders_label_file_leaves_out():
    names, phrases = [f"{number}.png" for number in range(30)], {"hat": "a hat"}
    dataset = load(names, names[:6], phrases=phrases)
    assert sorted(dataset.images) == sorted(names)
    assert sorted(np.array(dataset.images)[dataset.labels[:, 0] >= 0]) == names[:6]
    assert len(load(names, names[:6])) == len(load(names, names[:6], "crops/labels.csv", phrases=phrases)) == 6


def test_an_unlisted_crop_in_a_test_folder_is_held_out():
    names = [f"{split}/{number}.png" for number in range(10) for split in ("train", "test")]
    dataset = load(names, names[:8], phrases={"hat": "a hat"})
    assert [name.startswith("test") for name in dataset.images] == [False] * 10 + [True] * 10
    assert len(dataset.indices("test")) == 10
