"""Generated folders in the published layouts of the data sets."""

import pickle
import sys
import types
from unittest import mock

import numpy as np
from scipy.io import savemat

from attrbank.settings.values import find_toml, read_settings
from helpers import draw_images


def cells(items):
    array = np.empty((len(items), 1), object)
    array[:, 0] = items
    return array


def random_labels(count, attributes):
    return (np.random.default_rng(1).random((count, attributes)) < 0.35).astype(np.uint8)


def partitions(count, names, bounds):
    """Five cells of 1-based row vectors."""
    orders = [np.random.default_rng(seed).permutation(count) + 1 for seed in range(5)]
    return [dict(zip(names, np.split(order, bounds), strict=True)) for order in orders]


def rap_v1(root, count=60, size=(24, 40), suffix="_index"):
    """The fields and types of the published file, which has 41,585 rows. Nearly half show no known person."""
    names = [f"CAM{index % 31 + 1:02d}_2014-03-18_tarid{index // 8}_frame{index}_line1.png" for index in range(count)]
    labels = random_labels(count, 92).astype(np.int32)
    labels[:3, 0] = 2
    rng = np.random.default_rng(2)
    identities = np.where(rng.random(count) < 0.455, -1, rng.integers(1, max(count // 8, 20), count))
    orders = [np.random.default_rng(seed).permutation(count).astype(np.uint16)[None] + 1 for seed in range(5)]
    border = count * 4 // 5
    parts = [{f"train{suffix}": order[:, :border], f"test{suffix}": order[:, border:]} for order in orders]
    struct = {
        "imagesname": cells(names),
        "position": np.zeros((count, 16)),
        "label": labels,
        "partion": cells(parts),
        "attribute_chinese": cells(["性别"] * 92),
        "attribute_eng": cells([f"eng-{index}" for index in range(92)]),
        "attribute_exp": cells([f"exp{index}" for index in range(51)]),
        "identity": identities.astype(np.int16)[:, None],
        "reid_partion": {"train_identity": np.arange(1, 10), "test_identity": np.arange(10, 20)},
    }
    (root / "RAP_annotation").mkdir(parents=True)
    savemat(root / "RAP_annotation/RAP_annotation.mat", {"RAP_annotation": struct})
    draw_images(root / "RAP_dataset", names, size)
    return names, labels, parts, identities


def rap_v2(root, count=30):
    names, data = [f"CAM02_{index}.png" for index in range(count)], random_labels(count, 152).astype(np.int16)
    data[:, 120:] = 300  # box coordinates
    parts = partitions(count, ("train_index", "val_index", "test_index"), [18, 24])
    struct = {
        "name": cells(names),
        "data": data,
        "attribute": cells([f"ub-{index}" for index in range(152)]),
        "selected_attribute": np.arange(1, 109, 2),
        "partition_attribute": cells(parts),
    }
    (root / "RAP_annotation").mkdir(parents=True)
    savemat(root / "RAP_annotation/RAP_annotation.mat", {"RAP_annotation": struct})
    draw_images(root / "RAP_dataset", names)
    return names, data, parts


def peta(root, count=40):
    labels, numbers = random_labels(count, 6), np.arange(1, count + 1)
    parts = partitions(count, ("train", "val", "test"), [20, 26])
    struct = {
        "data": np.column_stack([numbers, numbers // 2, numbers % 10 + 1, numbers, labels]),
        "attribute": cells(["hairLong", "hairShort", "accessoryHat", "footwearBoots", "personalMale", "hairBald"]),
        "selected_attribute": np.array([5, 7, 9]),
        "partion_attribute": cells(parts),
    }
    draw_images(root / "images", [f"{number:05d}.png" for number in numbers])
    savemat(root / "PETA.mat", {"peta": struct})
    return labels, parts


def pa100k(root, images="data"):
    names, labels = [f"{index:06d}.jpg" for index in range(12)], random_labels(12, 3)
    content = {"attributes": cells(["Female", "Hat", "Skirt&Dress"])}
    for split, part in {"test": slice(11, 12), "train": slice(0, 8), "val": slice(8, 11)}.items():
        content |= {f"{split}_images_name": cells(names[part]), f"{split}_label": labels[part]}
    draw_images(root / images, names)
    savemat(root / "annotation.mat", content)
    return labels


def easydict_pickle(path, protocol=3, **content):
    """Pickled as easydict does it, with every item an attribute too."""
    module = types.ModuleType("easydict")
    module.EasyDict = type("EasyDict", (dict,), {"__module__": "easydict"})

    def easy(value):
        if not isinstance(value, dict):
            return value
        converted = module.EasyDict({name: easy(entry) for name, entry in value.items()})
        vars(converted).update(converted)
        return converted

    with mock.patch.dict(sys.modules, easydict=module):
        path.write_bytes(pickle.dumps(easy(content), protocol))


def numbered(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{number} {line}\n" for number, line in enumerate(lines, 1)))


def cub(root, count=96):
    """Part 2 is never visible, and the first image's first label was given as not visible."""
    folder, labels = root / "CUB_200_2011", random_labels(count, 4)
    classes = np.arange(count) % 8 + 1
    names = [f"{number:03d}.Bird/Bird_{index}.jpg" for index, number in enumerate(classes)]
    draw_images(folder / "images", names, size=(50, 40))
    numbered(
        root / "attributes.txt", ["has_wing_color::blue", "has_wing_color::red", "has_size::small", "has_size::large"]
    )
    numbered(folder / "images.txt", names)
    numbered(folder / "image_class_labels.txt", classes)
    numbered(folder / "train_test_split.txt", (np.arange(count) < 64).astype(int))
    numbered(folder / "bounding_boxes.txt", ["10.0 5.0 30.0 30.0"] * count)
    numbered(folder / "parts/parts.txt", ["back", "left eye", "tail"])
    places = ("1 25.0 20.0 1", "2 0.0 0.0 0", "3 37.0 32.0 1")
    (folder / "parts/part_locs.txt").write_text("".join(f"{i + 1} {place}\n" for i in range(count) for place in places))
    lines = [
        f"{i + 1} {k + 1} {labels[i, k]} {3 if i + k else 1} {'0  ' * (i == 5)}1.5\n"
        for i, k in np.ndindex(labels.shape)
    ]
    (folder / "attributes").mkdir()
    (folder / "attributes/image_attribute_labels.txt").write_text("".join(lines))
    return labels


def awa(root):
    preset = read_settings(find_toml("awa", "datasets")[0])
    classes = [*preset["data.unseen"], *(f"seen+{index}" for index in range(12))]
    predicates = [name for members in preset["data.groups"].values() for name in members] + ["smelly"]
    numbered(root / "classes.txt", classes)
    numbered(root / "predicates.txt", predicates)
    np.savetxt(root / "predicate-matrix-binary.txt", random_labels(len(classes), len(predicates)), "%d")
    draw_images(root / "JPEGImages", [f"{name}/{name}_1000{index}.jpg" for name in classes for index in range(4)])


def apy(root):
    names = ["Occluded", "Foot/Shoe", *read_settings(find_toml("apy", "datasets")[0])["data.attributes"]]
    names += [f"Other {index}" for index in range(64 - len(names))]
    (root / "attribute_data").mkdir(parents=True)
    (root / "attribute_data/attribute_names.txt").write_text("\n".join(names))
    lists = {"apascal_train": ("cat", 48), "apascal_test": ("cat", 16), "ayahoo_test": ("zebra", 16)}
    for name, (kind, count) in lists.items():
        images = [f"{name}_{index // 2}.jpg" for index in range(count)]  # two objects an image
        draw_images(root / ("ayahoo_test_images" if "yahoo" in name else "VOCdevkit/VOC2008/JPEGImages"), images)
        boxes = ["1 1 12 40", "0 0 0 0"] * count
        rows = zip(images, boxes, random_labels(count, 64), strict=False)
        text = "".join(f"{image} {kind} {box} {' '.join(map(str, row))} \n" for image, box, row in rows)
        (root / f"attribute_data/{name}.txt").write_text(text)
