"""The formats that `data.format` can name: the reader of each, its files and where it is published."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from attrbank.core.errors import AttrbankError, nearest
from attrbank.data.dataset import Dataset
from attrbank.data.locate import find_file
from attrbank.data.readers.matlab import read_matlab
from attrbank.data.rows.lists import is_list
from attrbank.data.text import stream_lines
from attrbank.settings.data import DataSettings


@dataclass(frozen=True)
class Format:
    reader: str  # module.function within readers/, imported on use
    expected: str
    published: str = ""
    has_partitions: bool = False
    has_protocol: bool = True  # under which figures are published, and which its splits therefore keep

    @property
    def read(self) -> Callable[[Path, DataSettings], Dataset]:
        module, function = self.reader.split(".")
        return getattr(import_module(f"attrbank.data.readers.{module}"), function)


_RAP_FILES = "RAP_annotation/RAP_annotation.mat and the images in RAP_dataset/"
_RAP_HOME = "the address given in https://arxiv.org/abs/1603.07054, by signed agreement with its authors"
_UPAR_FILES = (
    "train.csv, val.csv and test.csv or dataset_all.pkl, and the images under Market1501/, PA100k/, PETA/ and RAP2/"
)
_UPAR_HOME = "https://github.com/speckean/upar_dataset"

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
    "peta-original": Format(
        "peta_original.read",
        "ten folders such as 3DPeS/archive/, each with Label.txt and its images",
        "https://mmlab.ie.cuhk.edu.hk/projects/PETA.html",
    ),
    "pickle": Format(
        "pickles.read",
        "a pickle such as dataset_all.pkl or dataset_zs_run0.pkl, and its images in a folder beside it",
        "https://github.com/valencebond/Rethinking_of_PAR (MSP60K: https://github.com/Event-AHU/OpenPAR)",
        has_partitions=True,
    ),
    "upar": Format("upar.read", _UPAR_FILES, _UPAR_HOME, has_partitions=True),
    "upar-star": Format("upar.read_star", _UPAR_FILES, _UPAR_HOME),
    "market": Format(
        "market.read",
        "market_attribute.mat, bounding_box_train/ and bounding_box_test/",
        "https://github.com/vana77/Market-1501_Attribute",
    ),
    "cub": Format(
        "cub.read",
        "images.txt, attributes.txt, bounding_boxes.txt, image_class_labels.txt, attributes/, parts/ and images/",
        "https://www.vision.caltech.edu/datasets/cub_200_2011/",
    ),
    "awa": Format(
        "awa.read",
        "classes.txt, predicates.txt, predicate-matrix-binary.txt, and JPEGImages/ or AwA2-filenames.txt",
        "https://cvml.ista.ac.at/AwA2/",
    ),
    "apy": Format(
        "apy.read",
        "attribute_data/, and the images of VOC2008/JPEGImages/ and ayahoo_test_images/",
        "https://vision.cs.uiuc.edu/attributes/",
    ),
    "list": Format(
        "lists.read",
        "train_list.txt or train.txt, with val and test lists named alike, and their images",
        has_protocol=False,
    ),
    "table": Format(
        "table.read", "a table such as labels.csv, or the one that data.file names, and its images", has_protocol=False
    ),
}
# The variable by which each MATLAB file is known.
_MATLAB_FORMATS = {"peta": "peta", "train_label": "pa100k", "market_attribute": "market", "RAP_annotation": "rap"}


def choose_format(settings: DataSettings, root: Path) -> Format:
    name = settings.format
    if name == "auto":
        name = _format_of(find_file(root, settings.file), settings) if settings.file else "table"
    if name not in FORMATS:
        raise AttrbankError(f"There is no data.format {name}.{nearest(name, FORMATS)}")
    return FORMATS[name]


def is_read_as_table(settings: DataSettings, file: Path) -> bool:
    name = _format_of(file, settings) if settings.format == "auto" else settings.format
    return name in ("table", "demo")


def _format_of(file: Path, settings: DataSettings) -> str:
    suffix = file.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise AttrbankError(f"{file}: {suffix} files are not read. Save it as .xlsx or CSV.")
    if suffix == ".mat":
        fields = read_matlab(file)
        variable = next((name for name in _MATLAB_FORMATS if name in fields), None)
        if variable is None:
            raise fields.fault(
                "", f"has none of {', '.join(_MATLAB_FORMATS)}, so it is no label file that attrbank knows."
            )
        is_rap2 = variable == "RAP_annotation" and "name" in fields.struct(variable)
        return "rap2" if is_rap2 else _MATLAB_FORMATS[variable]
    if suffix in (".txt", ".lst"):  # Excel saves tab-separated tables as .txt too; they start with a header
        return "list" if is_list(stream_lines(file, settings.encoding)) else "table"
    return "pickle" if suffix in (".pkl", ".pickle") else "table"
