import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import layouts
from attrbank import AttrbankError
from attrbank.core.labels import TEST, VAL, unseen_identities
from helpers import SMALL_NETWORK, cli_json, dataset_of, draw_images, refusal, sets


def labels_by_image(dataset):
    return {Path(name).name: row.tolist() for name, row in zip(dataset.images, dataset.labels, strict=True)}


def names_in(dataset, split):
    return [Path(dataset.images[index]).name for index in dataset.indices(split)]


def all_there(dataset):
    return all(dataset.path(index).is_file() for index in range(len(dataset)))


@pytest.mark.parametrize(("partition", "suffix"), [(0, "_index"), (1, ""), (4, "_index")])
def test_rap_v1(tmp_path, partition, suffix):
    names, labels, parts, _ = layouts.rap_v1(tmp_path / "download/RAP", suffix=suffix)
    dataset = dataset_of("rap", "download", settings={"data.partition": partition})
    expected = np.where(labels == 2, -1, labels.astype(int))[:, :51]
    assert labels_by_image(dataset) == dict(zip(names, expected.tolist(), strict=True)) and all_there(dataset)
    assert names_in(dataset, "test") == [names[number - 1] for number in parts[partition][f"test{suffix}"][0]]
    assert dataset.groups["shoes"] == [f"eng-{index}" for index in range(30, 35)]


def test_raps_validation_is_drawn_by_identity_and_an_unknown_person_is_neither_seen_nor_unseen(tmp_path):
    names, _, _, identities = layouts.rap_v1(tmp_path, count=200, size=(2, 2))
    dataset, person = dataset_of("rap", "."), dict(zip(names, identities.tolist(), strict=True))
    train, val, test = ([person[name] for name in names_in(dataset, split)] for split in ("train", "val", "test"))
    assert set(train) & set(val) == {-1} and len(val) == pytest.approx(16, abs=4)
    expected = [number != -1 and number not in train + val for number in test]
    assert unseen_identities(dataset.identities, dataset.split)[-40:].tolist() == expected
    seen = cli_json("data", "check", "--dataset", "rap", "--data", ".")["seen_identity"]
    assert seen == {"val": 0, "test": 40 - test.count(-1) - sum(expected)}


def test_rap_v1_settings(tmp_path):
    names, *_ = layouts.rap_v1(tmp_path)
    assert labels_by_image(dataset_of("rap", ".", settings={"data.uncertain": "negative"}))[names[0]][0] == 0
    assert len(dataset_of("rap", ".", settings={"data.attributes": "all"}).attributes) == 92
    carved = [names_in(dataset_of("rap", ".", settings={"data.seed": seed}), "val") for seed in (0, 0, 1)]
    assert carved[0] == carved[1] != carved[2]
    assert np.bincount(dataset_of("rap", ".", config="official").split).tolist() == [48, 0, 12]
    assert "has 5 partitions" in refusal(
        "data", "check", "--dataset", "rap", "--data", ".", "--set", "data.partition=5"
    )
    assert "Use --dataset rap." in refusal("data", "check", "--dataset", "rap2", "--data", ".")


def test_rap_v2(tmp_path):
    names, data, parts = layouts.rap_v2(tmp_path)
    dataset = dataset_of("rap2", ".", settings={"data.partition": 4})
    assert labels_by_image(dataset) == dict(zip(names, data[:, 0:108:2].tolist(), strict=True)) and all_there(dataset)
    assert names_in(dataset, "val") == [names[number - 1] for number in parts[4]["val_index"]]
    assert (
        len(dataset_of("RAP_annotation/RAP_annotation.mat", ".", settings={"data.attributes": "all"}).attributes) == 120
    )


def test_peta_and_its_held_out_source_sets(tmp_path):
    labels, parts = layouts.peta(tmp_path)
    dataset = dataset_of("peta", ".", settings={"data.partition": 2})
    assert dataset.attributes == ["hairLong", "accessoryHat", "personalMale"] and all_there(dataset)
    assert np.array_equal(dataset.labels[dataset.split == VAL], labels[parts[2]["val"] - 1][:, ::2])
    domains = dataset_of("peta-domains", ".")
    assert sorted(names_in(domains, "test")) == [f"{n:05d}.png" for n in range(1, 41) if n % 10 + 1 in (4, 6, 7, 10)]
    assert set(names_in(domains, "train")) < set(names_in(dataset_of("peta", "."), "train"))


@pytest.mark.parametrize("images", ["data", "release_data/release_data"])
def test_pa100k(tmp_path, images):
    labels = layouts.pa100k(tmp_path, images)
    dataset = dataset_of("pa100k", ".")
    assert (
        np.array_equal(dataset.labels, labels)
        and np.bincount(dataset.split).tolist() == [8, 3, 1]
        and all_there(dataset)
    )


def test_a_missing_folder_says_what_was_expected_and_where_it_is_published():
    message = refusal("stage1", "--dataset", "pa100k")
    assert all(words in message for words in ("data/pa100k", "annotation.mat", "HydraPlus-Net", "--data"))
    Path("PETA.mat").write_text("<html>Access denied</html>")
    assert "cannot be read as a MATLAB file" in refusal("stage1", "--dataset", "peta", "--data", ".")


@pytest.mark.parametrize("protocol", [2, 3, 5])
def test_pickles(tmp_path, protocol):
    names, labels = [f"{index}.png" for index in range(10)], layouts.random_labels(10, 4)
    draw_images(tmp_path / "images", names)
    five = {"train": [np.arange(k, k + 4) for k in range(5)], "val": [np.array([9])] * 5, "test": [np.array([8])] * 5}
    common = {"image_name": list(np.array(names)), "label": labels, "root": "D:\\gone"}
    layouts.easydict_pickle(
        Path("dataset_zs_run0.pkl"),
        protocol,
        attr_name=list("abcd"),
        label_idx={"eval": range(3, 0, -1)},
        partition=five,
        **common,
    )
    dataset = dataset_of("petazs", ".", settings={"data.partition": 3})
    assert (
        dataset.attributes == list("dcb")
        and np.array_equal(dataset.labels[:4], labels[3:7, :0:-1])
        and all_there(dataset)
    )
    single = {"trainval": np.arange(8), "val": np.arange(8, 10), "test": np.arange(8, 10)}
    layouts.easydict_pickle(Path("dataset_random.pkl"), protocol, attributes=list("abcd"), partition=single, **common)
    for dataset in (dataset_of("msp60k", "."), dataset_of("dataset_random.pkl")):
        assert np.bincount(dataset.split).tolist() == [7, 1, 2] and names_in(dataset, "test") == names[8:]


def test_a_pickle_cannot_run_code():
    class Marker:
        def __reduce__(self):
            return open, ("ran", "w")

    Path("labels.pkl").write_bytes(pickle.dumps({"label": Marker()}))
    assert "io.open, which is not on the allow-list" in refusal("data", "check", "--dataset", "labels.pkl")
    assert not Path("ran").exists()


def test_upar_and_upar_star(tmp_path):
    sources = ("Market1501", "PA100k", "PETA", "RAP2")
    (tmp_path / "annotations").mkdir()
    for split, header in {"train": "# image,", "val": "", "test": "# image,"}.items():
        names = [f"{source}/{split}{index}.jpg" for source in sources for index in range(4)]
        draw_images(tmp_path, names)
        rows = "".join(f"{name},{index % 2},0\n" for index, name in enumerate(names))
        (tmp_path / f"annotations/{split}.csv").write_text(f"{header}Age-Young,LowerBody-Type-Skirt&Dress\n{rows}")
    dataset, star = dataset_of("upar", "."), dataset_of("upar-star", ".")
    assert dataset.labels.tolist() == [[0, 0], [1, 0]] * 24 and np.bincount(dataset.split).tolist() == [16] * 3
    assert dataset.groups == {"Age": ["Age-Young"], "LowerBody-Type": ["LowerBody-Type-Skirt&Dress"]} and all_there(
        dataset
    )
    assert [name.startswith("RAP2") for name in star.images] == (star.split == TEST).tolist() and VAL in star.split


def test_upars_full_pickle(tmp_path):
    names = [f"{source}/{index}.jpg" for source in ("Market1501", "PETA", "RAP2") for index in range(6)]
    draw_images(tmp_path, names)
    (tmp_path / "UPAR").mkdir()
    tasks = {
        "train": [np.arange(4), np.arange(6, 10)],
        "val": [np.arange(4, 6), np.arange(10, 12)],
        "test": [np.arange(6, 18), [np.arange(2), np.arange(12, 17)]],
    }
    content = {"image_name": names, "label": layouts.random_labels(18, 2), "attr_name": ["Age-Young", "Age-Old"]}
    layouts.easydict_pickle(tmp_path / "UPAR/dataset_all.pkl", partition=tasks, **content)
    assert np.bincount(dataset_of("upar", ".").split).tolist() == [4, 2, 12]
    second = dataset_of("upar", ".", settings={"data.partition": 1})
    assert second.images == names[6:12] + names[:2] + names[12:17] and all_there(second)
    assert second.groups == {"Age": ["Age-Young", "Age-Old"]}
    star = dataset_of("upar-star", ".")
    assert len(star) == 18 and star.images[12:] == names[12:] and np.sum(star.split == TEST) == 6


@pytest.mark.parametrize("line", ["{}\t{},{}", '"{}"\t"{}"\t"{}"', "{} {} {} ", "{} {},{},"])
def test_list_files(tmp_path, line):
    for split in ("train", "val"):
        draw_images(tmp_path / "images", [f"my {split}/{index}.jpg" for index in range(3)])
        text = "\r\n".join(
            line.format(f"my {split}\\{index}.jpg", index % 2, int(split == "val")) for index in range(3)
        )
        Path(f"{split}_list.txt").write_text(f"Our labels\n{text}\n,,\n\n")
    Path("names.txt").write_text("hat\nlong coat\n")
    named = dataset_of("paddleclas", ".", settings={"data.names_file": "names.txt"})
    assert named.labels.tolist() == [[0, 0], [1, 0], [0, 0], [0, 1], [1, 1], [0, 1]] and all_there(named)
    assert named.attributes == ["hat", "long coat"] and named.split.tolist() == [0, 0, 0, 1, 1, 1]
    assert dataset_of("train_list.txt").attributes == ["attribute_0", "attribute_1"]
    Path("val_list.txt").write_text("a.jpg 0 1\nb.jpg 0\nc.jpg 1 x\n")
    with pytest.raises(AttrbankError, match=r"row 2: found 1 labels.*\n.*row 3, label 2: found 'x'"):
        dataset_of("alm", ".")


def test_cub(tmp_path):
    labels = layouts.cub(tmp_path).astype(int)
    labels[0, 0] = -1
    dataset = dataset_of("cub", "CUB_200_2011")
    assert labels_by_image(dataset) == {f"Bird_{index}.jpg": row.tolist() for index, row in enumerate(labels)}
    assert {name[:3] for name in np.char.replace(dataset.images, "images/", "")[dataset.split == TEST]} == {
        "004",
        "008",
    }
    assert list(dataset.groups) == ["has_wing_color", "has_size"] and dataset.image(0).size == (30, 30)
    assert dataset.parts[0] == pytest.approx(np.array([[0.5, 0.5], [np.nan, np.nan], [0.9, 0.9]]), nan_ok=True)
    assert len(dataset_of("cub", ".", settings={"data.unseen": "1"}).indices("test")) == 12


def test_apy(tmp_path):
    layouts.apy(tmp_path)
    dataset = dataset_of("apy", ".")
    assert np.bincount(dataset.split).tolist() == [48, 16, 16] and all_there(dataset)
    assert np.array_equal(dataset.labels[:48], layouts.random_labels(48, 64)[:, 2:25])
    assert [dataset.image(index).size for index in (0, 1)] == [(12, 40), (24, 40)]


@pytest.mark.slow
def test_real_peta(real):
    found = cli_json("data", "check", "--dataset", "peta", "--data", real, status=1)  # it has no images
    assert (len(found["positives"]), sum(found["positives"].values()), found["seen_identity"]["test"]) == (
        35,
        159_846,
        4385,
    )
    assert found["splits"] == {"train": 9500, "val": 1900, "test": 7600}
    assert names_in(dataset_of("peta", real), "test")[:3] == ["13056.png", "16923.png", "14307.png"]


@pytest.mark.slow
def test_real_original_peta_equals_the_mat(real):
    every = {"data.attributes": "all"}
    mat, original = (
        dataset_of("peta", real, settings=every),
        dataset_of("peta-original", real / "formats", settings=every),
    )
    assert set(original.attributes) - set(mat.attributes) == {"accessoryFaceMask", "lowerBodyLogo", "accessoryShawl"}
    shared = [name for name in mat.attributes if name in original.attributes]
    assert labels_by_image(original.take_attributes(shared)) == labels_by_image(mat.take_attributes(shared))
    assert mat.labels.sum() == mat.take_attributes(shared).labels.sum()
    assert dataset_of("peta-original", real / "formats").attributes == dataset_of("peta", real).attributes


def test_real_original_peta_with_its_images_in_place(real, tmp_path):
    for source, names in {"CUHK": ["0606.png"], "3DPeS": ["1_1_FRAME.bmp", "2_7_FRAME.bmp"]}.items():
        shutil.copytree(real / "formats/peta-original" / source, tmp_path / "PETA dataset" / source)
        draw_images(tmp_path / "PETA dataset" / source / "archive", names)
    dataset = dataset_of("peta-original", ".").take_attributes(["personalMale"])
    assert labels_by_image(dataset) == {"0606.png": [1], "1_1_FRAME.bmp": [1], "2_7_FRAME.bmp": [0]} and all_there(
        dataset
    )


def test_real_pa100k_and_its_pickle(real):
    dataset = dataset_of("pa100k", real / "PA100k")
    assert [dataset.labels[dataset.split == split].sum() for split in range(3)] == [450_073, 57_665, 55_841]
    pickled = dataset_of(real / "formats/pickle/pa100k_2000.pkl").take_attributes(dataset.attributes)
    assert len(pickled) == 2000 and labels_by_image(pickled).items() <= labels_by_image(dataset).items()


def test_real_market_matches_columns_by_name(real, tmp_path):
    from scipy.io import loadmat

    file = shutil.copy(real / "formats/market/market_attribute.mat", tmp_path)
    tables = loadmat(file, simplify_cells=True)["market_attribute"]
    for split, table in tables.items():
        (folder := tmp_path / f"Market-1501-v15.09.15/bounding_box_{split}").mkdir(parents=True)
        for name in [f"{identity}_c1s1_01.jpg" for identity in (*table["image_index"], "0000", "-1")] + ["Thumbs.db"]:
            (folder / name).touch()
    dataset = dataset_of("market", ".")
    assert dataset.labels.shape == (1501, 30) and (dataset.labels[:, :4].sum(axis=1) == 1).all()
    for split, rows in {"train": dataset.split != TEST, "test": dataset.split == TEST}.items():
        found = dict(zip(dataset.attributes[4:], dataset.labels[rows, 4:].sum(axis=0), strict=True))
        assert found == {
            name: (values == 2).sum() for name, values in tables[split].items() if name not in ("age", "image_index")
        }
    assert found["downpurple"] == 0 and dataset.exclusive == ["age"]


def test_real_lists(real):
    assert dataset_of("paddleclas", real / "formats/paddleclas").labels.shape == (200, 26)
    assert dataset_of(real / "formats/lists/peta_test_space_separated.txt").labels.shape == (7600, 35)


def test_real_awa(real, tmp_path):
    shutil.copytree(real / "formats/awa", tmp_path / "Animals_with_Attributes2")
    classes = [line.split()[1] for line in (real / "formats/awa/classes.txt").read_text().splitlines()]
    Path("AwA2-filenames.txt").write_text("".join(f"{name}_10001.jpg\n" for name in classes))
    dataset = dataset_of("awa", ".")
    zebra = dict(zip(dataset.attributes, labels_by_image(dataset)["zebra_10001.jpg"], strict=True))
    assert (len(zebra), zebra["stripes"], zebra["flippers"], len(dataset.indices("test"))) == (85, 1, 0, 10)
    assert sum(map(len, dataset.groups.values())) == 81


def test_real_broken_files_name_their_fault(real):
    message = refusal("data", "check", "--dataset", real / "formats/broken/edited_annotation.mat")
    assert "test_images_name" in message and "row 1: found an empty cell" in message
    message = refusal("data", "check", "--dataset", real / "formats/broken/names_and_labels_differ.pkl")
    assert "(100000, 26)" in message and "2000 images" in message


def test_lists_with_no_test_split_run_through(tmp_path):
    for split in ("train", "val"):
        draw_images(tmp_path, [f"{split}/{index}.jpg" for index in range(12)])
        Path(f"{split}_list.txt").write_text(
            "".join(f"{split}/{index}.jpg\t{index % 2},{index % 3 // 2}\n" for index in range(12))
        )
    assert list(
        cli_json("run", "--dataset", "paddleclas", "--data", ".", *sets(SMALL_NETWORK))["metrics"]["refit"]
    ) == ["val"]
