"""Plain and compressed banks hold the same rows, and every read of either is checked."""

from pathlib import Path

import numpy as np
import pytest
import xxhash
import zarr

import attrbank
from attrbank import AttrbankError
from attrbank.bank import builder
from attrbank.bank import format as arrays
from attrbank.bank.snapshot import SnapshotWriter
from attrbank.store.keys import current_key
from attrbank.store.result import Result
from helpers import SPECIMENS, reader_of, separable

CHUNK = "attributes/0/negative/c/0/0"


def imported(compress="auto"):
    np.savez("small.npz", **separable())
    return Path(attrbank.import_bank("small.npz", settings={"stage2.compress": compress})["path"])


def test_a_setting_chooses_and_large_banks_are_compressed(monkeypatch):
    monkeypatch.setattr(builder, "MAX_PLAIN_BYTES", 1000)
    banks = {compress: imported(compress) for compress in ("auto", "never")}
    assert [reader_of(bank).side(0, 0).is_compressed for bank in banks.values()] == [True, False]
    codes = [zarr.open_group(bank, mode="r")["attributes/0/negative"][:] for bank in banks.values()]
    assert codes[0].tobytes() == codes[1].tobytes() == (banks["never"] / CHUNK).read_bytes()
    assert len({str(attrbank.run_refit(bank=bank)["metrics"]) for bank in banks.values()}) == 1


def test_a_small_bank_is_plain_and_has_xxh3_digests():
    bank = imported()
    manifest = Result.open(bank).manifest
    assert manifest.version == 4 and not reader_of(bank).side(0, 0).is_compressed
    assert manifest.files[CHUNK].digest == "xxh3:" + xxhash.xxh3_128_hexdigest((bank / CHUNK).read_bytes())


@pytest.mark.parametrize(
    "spoil", [lambda b: b"", lambda b: b[:-1], lambda b: b + b"\0", lambda b: b[:9] + bytes([b[9] ^ 1]) + b[10:]]
)
def test_a_damaged_plain_chunk_is_refused_and_rows_already_read_stay(spoil):
    bank = imported()
    rows = reader_of(bank).side(0, 0).chunk(0)
    sound = (bank / CHUNK).read_bytes()
    (bank / CHUNK).write_bytes(spoil(sound))
    assert rows.tobytes() == sound
    with pytest.raises(AttrbankError, match="differs from its digest"):
        attrbank.run_refit(bank=bank)
    assert not attrbank.verify_bank(bank=bank)["ok"]


@pytest.mark.parametrize("compress", ["always", "never"])
def test_an_array_that_grows_keeps_its_layout(compress, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 300)
    parent = reader_of(imported(compress))
    child, rows = SnapshotWriter(parent, Path("child")), parent.side(0, 0).read()
    child.append("attributes/0/negative", rows[:5])
    child.finish(parent.meta)
    assert np.array_equal(zarr.open_group("child", mode="r")["attributes/0/negative"][:], [*rows, *rows[:5]])


@pytest.mark.parametrize(("name", "key"), [("1/bank", "15f5e15f4354"), ("3/model", "6bee9acdb88e")])
def test_new_settings_change_no_key_that_0_2_computed(name, key):
    assert current_key(Result.open(SPECIMENS / name).manifest) == key
