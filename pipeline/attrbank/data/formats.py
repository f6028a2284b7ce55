"""The formats that `data.format` can name: the reader of each, its files and where it is published."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from attrbank.data.dataset import Dataset
from attrbank.settings.schema import DataSettings


@dataclass(frozen=True)
class Format:
    reader: str  # module.function within readers/, imported on use
    expected: str
    published: str = ""
    has_partitions: bool = False

    @property
    def read(self) -> Callable[[Path, DataSettings], Dataset]:
        module, function = self.reader.split(".")
        return getattr(import_module(f"attrbank.data.readers.{module}"), function)


_RAP_FILES = "RAP_annotation/RAP_annotation.mat and the images in RAP_dataset/"
_RAP_HOME = "https://www.rapdataset.com (by signed agreement)"

FORMATS = {
    "demo": Format("demo.read", "a folder that attrbank may write to"),
    "peta": Format(
        "peta.read",
        "PETA.mat and images/00001.png to 19000.png",
        "https://mmlab.ie.cuhk.edu.hk/projects/PETA.html, and in this form through "
        "https://github.com/dangweili/pedestrian-attribute-recognition-pytorch",
        has_partitions=True,
    ),
    "rap": Format("rap.read_v1", _RAP_FILES, _RAP_HOME, has_partitions=True),
    "rap2": Format("rap.read_v2", _RAP_FILES, _RAP_HOME, has_partitions=True),
    "pa100k": Format(
        "pa100k.read",
        "annotation.mat and the images in data/ or release_data/release_data/",
        "https://github.com/xh-liu/HydraPlus-Net",
    ),
}
