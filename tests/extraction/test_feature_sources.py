"""The seam for feature sources, the one Zarr writer, and a frozen backbone's features as a result of their own."""

from pathlib import Path

import numpy as np
import pytest
import zarr
from zarr.codecs import ZstdCodec

import attrbank
from attrbank.bank import format as bank_format
from attrbank.bank.writer import ArrayWriter
from attrbank.data.load import load_dataset
from attrbank.extraction.sources import ProbedSource
from attrbank.network.tower import Tower
from attrbank.resolve.resolver import parse_request
from attrbank.store.result import Inputs
from attrbank.workflow.stages import obtain_bank_of
from helpers import SMALL_QUICK, reader_of


class Thumbnails(ProbedSource):
    dim = 4 * 8 * 3

    def __init__(self, dataset):
        small = [dataset.image(index).resize((4, 8)) for index in range(len(dataset))]
        self.pixels = np.array(small, np.float32).reshape(-1, self.dim)

    def features(self, attribute, images):
        return self.pixels[images]


def test_a_new_feature_source_is_one_class(tiny):
    request = parse_request(tiny.options)
    settings = request.settings()
    dataset = load_dataset(settings.data, request.root(settings))
    source = Thumbnails(dataset)
    bank, reused = obtain_bank_of(request, settings, dataset, source, Inputs(data=dataset.digest_with("thumbnails")))
    assert not reused and attrbank.verify_bank(bank=bank.location)["ok"]
    reader = reader_of(bank.location)
    decoded = reader.quantiser(0).decode(reader.side(0, 1).read())
    np.testing.assert_allclose(decoded, source.pixels[reader.row_images(0, 1)], atol=0.51)
    assert attrbank.run_refit(bank=bank.location, workers=1)["metrics"]["refit"]["test"]["mA"] > 70


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "float16", "float32", "float64", "str"])
@pytest.mark.parametrize("count", [0, 1, 101])
def test_the_writer_gives_zarrs_own_bytes(dtype, count, monkeypatch):
    monkeypatch.setattr(bank_format, "CHUNK_BYTES", 100)
    values = np.arange(3 * count).reshape(count, 3).astype(dtype)
    values = values.astype(object) if dtype == "str" else values
    ArrayWriter(Path("ours")).array("a", values)
    theirs = zarr.create_array(
        "theirs/a",
        shape=values.shape,
        chunks=(bank_format.chunk_length(values.shape, values.dtype), 3),
        dtype=dtype,
        compressors=ZstdCodec(level=1, checksum=True),
        config={"write_empty_chunks": True},
    )
    theirs[:] = values

    def chunks(folder):
        return {path.relative_to(folder): path.read_bytes() for path in Path(folder).glob("a/c/*/0")}

    ours = zarr.open_array("ours/a", mode="r")
    assert ours.metadata == theirs.metadata and chunks("ours") == chunks("theirs")
    assert np.array_equal(ours[:].tolist(), values.tolist())


def test_other_splits_and_attributes_run_no_backbone(quick, monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 1)  # or a timing would pass a few images too
    passed, pooled = [], Tower.pooled
    monkeypatch.setattr(Tower, "pooled", lambda network, pixels: passed.append(len(pixels)) or pooled(network, pixels))
    options = {"dataset": "demo", "config": "quick", "cache": quick.cache}
    other = {"data.val_share": 0.3, "data.attributes": quick.reader.meta.attributes[:2], "refit.head": "linear"}
    bank = reader_of(attrbank.run_all(**options, settings=SMALL_QUICK | other)["stage2"]["path"])
    assert not passed and len(bank.meta.attributes) == 2

    def by_name(reader):
        return reader.shared("pooled").read()[np.argsort(reader.names)]

    assert np.array_equal(by_name(bank), by_name(quick.reader))
    (folder,) = quick.cache.glob("features/[!.]*")
    assert zarr.open_group(folder, mode="r")["pooled"].shape == by_name(bank).shape

    attrbank.run_stage1(**options, settings=SMALL_QUICK | {"stage1.seed": 1})  # which draws other random weights
    assert sum(passed) == 600
