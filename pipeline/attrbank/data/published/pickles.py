"""The pickles of Rethinking_of_PAR and OpenPAR, loaded so that a label file cannot run code."""

import codecs
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from attrbank.core.messages import AttrbankError
from attrbank.data.dataset import Dataset
from attrbank.data.paths import find_file, image_paths
from attrbank.data.published.common import Fields, labels_with_uncertain, with_partition
from attrbank.data.text import MAX_ROWS, check_file_size
from attrbank.settings.schema import DataSettings


class _EasyDict(dict[Any, Any]):
    """Stands in for easydict.EasyDict, whose items are all that is read."""

    def __setstate__(self, _attributes: Any) -> None:
        pass


def _bounded_range(*arguments: int) -> range:
    if len(range(*arguments)) > MAX_ROWS:
        raise pickle.UnpicklingError(f"it holds a range of over {MAX_ROWS:,} numbers")
    return range(*arguments)


def _scalar(dtype: np.dtype, content: bytes) -> Any:
    return np.frombuffer(content, dtype)[0].item() if dtype.itemsize else ""


def _from_buffer(content: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(content, dtype).reshape(shape, order=order)


# NumPy's own constructors can make an array of pointers from raw bytes, so plain stand-ins take their place.
_ALLOWED: dict[tuple[str, str], Any] = {
    ("easydict", "EasyDict"): _EasyDict,
    ("collections", "OrderedDict"): OrderedDict,
    ("builtins", "range"): _bounded_range,
    ("__builtin__", "xrange"): _bounded_range,
    ("_codecs", "encode"): lambda text, _encoding: codecs.encode(text, "latin1"),
    ("numpy", "ndarray"): None,
    ("numpy", "dtype"): np.dtype,
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: np.empty(0),
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = (module.replace("numpy._core", "numpy.core"), name)
        if key not in _ALLOWED:
            raise pickle.UnpicklingError(
                f"it names {module}.{name}, which is not on the allow-list. Nothing of it was run"
            )
        return _ALLOWED[key]


def read(root: Path, settings: DataSettings, partitioned: bool = True) -> Dataset:
    """Read the images of a pickle's partition, or all of them without splits."""
    file = find_file(root, settings.file, "dataset_all.pkl", "dataset.pkl")
    fields = _load_pickle(file)
    images = [name.replace("\\", "/") for name in fields.names("image_name")]
    names = fields.names("attributes" if "attributes" in fields and "attr_name" not in fields else "attr_name")
    values = fields.matrix("label", len(images), len(names))
    columns = list(range(len(names)))
    if settings.attributes == "benchmark" and "label_idx" in fields and "eval" in fields.struct("label_idx"):
        columns = fields.struct("label_idx").indices("eval", len(names), first=0).tolist()
    attributes = [names[column] for column in columns]
    labels = labels_with_uncertain(values[:, columns], attributes, file, settings)
    dataset = Dataset(root, image_paths(root, images, file.parent), labels, attributes, label_files=[file])
    if not partitioned:
        return dataset
    return with_partition(dataset, _partition(fields.struct("partition"), len(dataset), settings.partition))


def _load_pickle(file: Path) -> Fields:
    check_file_size(file)
    with file.open("rb") as stream:
        try:
            content = _Unpickler(stream, encoding="latin1").load()
        except Exception as error:  # a damaged pickle fails in many ways
            raise AttrbankError(f"{file} cannot be read as a label pickle: {error}.") from error
    if not isinstance(content, dict):
        raise AttrbankError(f"{file} holds a {type(content).__name__}, expected a dict with image_name and label.")
    return Fields(file, content)


def _partition(partition: Fields, count: int, number: int) -> dict[str, np.ndarray]:
    def indices(name: str) -> np.ndarray:
        value = partition.value(name)
        choices = value if _is_nested(value) else [value]
        if number >= len(choices):
            raise partition.fault(name, f"has {len(choices)} partitions, counted from 0; data.partition is {number}.")
        chosen = choices[number]
        if _is_nested(chosen):  # UPAR tests a task on several source sets, each with its own list
            chosen = list(dict.fromkeys(index for part in chosen for index in np.ravel(part).tolist()))
        return Fields(partition.file, {name: chosen}, partition.prefix).indices(name, count, first=0)

    train = indices("trainval" if "train" not in partition and "trainval" in partition else "train")
    test = indices("test")
    val = indices("val") if "val" in partition else test[:0]
    val = val[~np.isin(val, test)]  # some files repeat the test split as validation, which must not be used to choose
    return {"train": train[~np.isin(train, val)], "val": val, "test": test}


def _is_nested(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)
    return is_list and len(value) > 0 and not isinstance(value[0], int)
