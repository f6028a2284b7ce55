"""Seeded property tests. Those of label tables are in test_tables.py, and of manifests in test_strangers.py."""

import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pytest
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import attrbank
from attrbank import AttrbankError
from attrbank.bank.format import Quantiser
from attrbank.resolve.request import Request
from attrbank.settings.values import assignment, checked, setting_types, to_flat
from helpers import reader_of, sampler

SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@SEEDED
@given(arrays(np.float32, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e6, 1e6, width=32)))
def test_values_round_trip_within_half_a_step(values):
    quantiser = Quantiser.spanning(values.min(axis=0), values.max(axis=0), "uint8")
    error = np.abs(quantiser.decode(quantiser.encode(values)[0]) - values)
    assert (error <= quantiser.scale / 2 + 1e-6 * np.abs(values).max(axis=0) + 1e-30).all()


@pytest.mark.slow
@settings(SEEDED, max_examples=12)
@given(
    shape=st.tuples(st.integers(4, 40), st.integers(1, 2), st.integers(1, 9)),
    chunk_bytes=st.integers(30, 400),
    dtype=st.sampled_from(["uint8", "float16"]),
    budget=st.integers(1, 3000),
    batch_size=st.integers(2, 20),
)
def test_any_bank_round_trips_and_streams_the_draws_of_memory(shape, chunk_bytes, dtype, budget, batch_size):
    rng = np.random.default_rng(shape)
    features = (rng.normal(size=shape) * rng.choice([0, 0.01, 50], shape[1:]) - 3).astype(np.float32)
    labels = np.concatenate(
        [np.broadcast_to([[0], [1]], (2, shape[1])), rng.integers(2, size=(shape[0] - 2, shape[1]))]
    )
    with TemporaryDirectory() as folder, patch("attrbank.bank.format.CHUNK_BYTES", chunk_bytes):
        file = Path(folder, "features.npz")
        np.savez(file, features=features, labels=labels, logits=labels - 0.5, split=np.zeros(shape[0], int))
        given = {"stage2.dtype": dtype, "data.train_on": "train+val-once"}
        path = attrbank.import_bank(file, cache=folder, settings=given)["path"]
        bank, reader = attrbank.open_bank(path), reader_of(path)
        for index, name in enumerate(bank.attributes):
            for label, side in enumerate(("negative", "positive")):
                expected = features[labels[:, index] == label, index]
                quantiser = reader.quantiser(index)
                step = quantiser.scale if dtype == "uint8" else np.abs(expected - quantiser.offset) / 1024
                assert (np.abs(bank.features(name, side) - expected) <= step / 2 + 1e-4).all()
            in_memory = np.concatenate(
                [zarr.open_array(f"{path}/attributes/{index}/{s}")[:] for s in ("negative", "positive")]
            )
            streamed = sampler(reader, index, budget, steps=6, batch_size=batch_size)
            for (codes, _), drawn in zip(streamed.batches(), streamed.indices(), strict=True):
                assert np.array_equal(codes, in_memory[drawn])


WORDS = st.sampled_from(
    ["none", "true", "nan", "-1", "1e999", "0.5", "3", "[]", "[1,2]", "16,8", "{a=1}", "2024-01-01", "~x"]
)
VALUES = st.recursive(
    WORDS | st.text(max_size=8) | st.integers() | st.floats() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)
NAMES = st.sampled_from(sorted(setting_types()))


@pytest.mark.slow
@settings(SEEDED, max_examples=600)
@given(NAMES | st.text(max_size=8), VALUES)
def test_a_setting_parses_or_gives_our_error(name, value):
    try:
        flat = to_flat(Request.parse({"dataset": "demo", "settings": {name: value}}).settings())
    except AttrbankError as error:
        assert name in str(error)
        return
    if name in flat and not isinstance(flat[name], str | list | dict):  # outside the try: it must parse again
        assert checked(name, assignment(name, flat[name]).partition("=")[2]) == flat[name]


@settings(SEEDED, max_examples=150)
@given(
    st.lists(st.sampled_from([b"[refit]", b"[[data]]", b"\n", b"lr", b"=", b"1", b'"', b"{}", b"\xff", b"refit", b"."]))
)
def test_a_settings_file_parses_or_gives_our_error(pieces):
    Path("mine.toml").write_bytes(b"".join(pieces))
    try:
        settings = Request.parse({"dataset": "demo", "config": "mine.toml"}).settings()
    except AttrbankError as error:
        assert "mine.toml" in str(error)
    else:
        assert settings.refit.lr == tomllib.loads(Path("mine.toml").read_text()).get("refit", {}).get("lr")
