"""From settings to a checked Dataset: choose the reader, keep the attributes asked for and complete the splits."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec.structs import replace as replace_settings

from attrbank.core.labels import LEAST_LABELS, check_groups, check_names, label_counts, numbered_identities
from attrbank.core.messages import AttrbankError, nearest
from attrbank.core.text import is_video_name
from attrbank.data.dataset import Dataset
from attrbank.data.described import check_groups_described, check_phrases, phrases_of, renamed, with_described
from attrbank.data.paths import MissingData, check_storable, files_under, find_file
from attrbank.data.published import demo, objects, pedestrians, pickles
from attrbank.data.published.common import read_matlab
from attrbank.data.remembered import Remembered
from attrbank.data.sources.footage import detects_in_photos, footage_files, refuse_one_picture
from attrbank.data.splits import Content, complete_splits
from attrbank.data.tables import reader
from attrbank.data.tables.columns import canonical_key
from attrbank.data.tables.discovery import has_label_file, label_file_in, named_folder
from attrbank.data.tables.formats.lists import is_list
from attrbank.data.tables.formats.per_image import per_image_format
from attrbank.data.tables.formats.registry import LabelFile, find_format
from attrbank.data.tables.formats.unread import refuse_unread
from attrbank.data.text import check_size, stream_lines
from attrbank.data.unlabelled import read_folder, with_unlisted, without_divided_folders
from attrbank.data.video_crops import Cutting, read_footage
from attrbank.settings.schema import OWN_FORMATS, DataSettings


@dataclass(frozen=True)
class Layout:
    """A value of `data.format`: the reader of a whole data set, and what to tell a user who lacks its files."""

    read: Callable[[Path, DataSettings], Dataset]
    expected: str
    published: str = ""
    has_partitions: bool = False
    has_protocol: bool = True  # under which metrics are published, and which its splits therefore keep


BY_WORDS = "To start with no labels, say what to find: --describe backpack"
_RAP_FILES = "RAP_annotation/RAP_annotation.mat and the images in RAP_dataset/"
_RAP_HOME = "the address given in https://arxiv.org/abs/1603.07054, by signed agreement with its authors"
_UPAR_FILES = (
    "train.csv, val.csv and test.csv or dataset_all.pkl, and the images under Market1501/, PA100k/, PETA/ and RAP2/"
)
_UPAR_HOME = "https://github.com/speckean/upar_dataset"

LAYOUTS = {
    "demo": Layout(demo.read, "a folder that attrbank may write to"),
    "peta": Layout(
        pedestrians.read_peta,
        "PETA.mat and images/00001.png to 19000.png",
        "https://mmlab.ie.cuhk.edu.hk/projects/PETA.html, and in this form through "
        "https://github.com/dangweili/pedestrian-attribute-recognition-pytorch",
        has_partitions=True,
    ),
    "rap": Layout(pedestrians.read_rap1, _RAP_FILES, _RAP_HOME, has_partitions=True),
    "rap2": Layout(pedestrians.read_rap2, _RAP_FILES, _RAP_HOME, has_partitions=True),
    "pa100k": Layout(
        pedestrians.read_pa100k,
        "annotation.mat and the images in data/ or release_data/release_data/",
        "https://github.com/xh-liu/HydraPlus-Net",
    ),
    "peta-original": Layout(
        pedestrians.read_peta_original,
        "ten folders such as 3DPeS/archive/, each with Label.txt and its images",
        "https://mmlab.ie.cuhk.edu.hk/projects/PETA.html",
    ),
    "pickle": Layout(
        pickles.read,
        "a pickle such as dataset_all.pkl or dataset_zs_run0.pkl, and its images in a folder beside it",
        "https://github.com/valencebond/Rethinking_of_PAR (MSP60K: https://github.com/Event-AHU/OpenPAR)",
        has_partitions=True,
    ),
    "upar": Layout(pedestrians.read_upar, _UPAR_FILES, _UPAR_HOME, has_partitions=True),
    "upar-star": Layout(pedestrians.read_upar_star, _UPAR_FILES, _UPAR_HOME),
    "market": Layout(
        pedestrians.read_market,
        "market_attribute.mat, bounding_box_train/ and bounding_box_test/",
        "https://github.com/vana77/Market-1501_Attribute",
    ),
    "cub": Layout(
        objects.read_cub,
        "images.txt, attributes.txt, bounding_boxes.txt, image_class_labels.txt, attributes/, parts/ and images/",
        "https://www.vision.caltech.edu/datasets/cub_200_2011/",
    ),
    "awa": Layout(
        objects.read_awa,
        "classes.txt, predicates.txt, predicate-matrix-binary.txt, and JPEGImages/ or AwA2-filenames.txt",
        "https://cvml.ista.ac.at/AwA2/",
    ),
    "apy": Layout(
        objects.read_apy,
        "attribute_data/, and the images of VOC2008/JPEGImages/ and ayahoo_test_images/",
        "https://vision.cs.uiuc.edu/attributes/",
    ),
    "list": Layout(
        reader.read_lists,
        "train_list.txt or train.txt, with val and test lists named alike, and their images",
        has_protocol=False,
    ),
    "table": Layout(
        reader.read,
        "a table such as labels.csv, or the one that data.file names, and its images",
        has_protocol=False,
    ),
}
# The variable by which each MATLAB file is known.
_MATLAB_FORMATS = {"peta": "peta", "train_label": "pa100k", "market_attribute": "market", "RAP_annotation": "rap"}


def is_read_as_table(settings: DataSettings, file: Path) -> bool:
    """Return whether `file` is read as a table, and not by the reader of a list or a published data set."""
    name = _format_of(file, settings) if settings.format == "auto" else settings.format
    return name in ("table", "demo")


def _format_of(file: Path, settings: DataSettings) -> str:
    suffix = file.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise AttrbankError(f"{file}: {suffix} files are not read. Save it as .xlsx or CSV.")
    refuse_unread(LabelFile(file, settings.encoding))
    if suffix == ".mat":
        fields = read_matlab(file)
        variable = next((name for name in _MATLAB_FORMATS if name in fields), None)
        if variable is None:
            raise AttrbankError(f"{file} has none of {', '.join(_MATLAB_FORMATS)}, so it is no known label file.")
        is_rap2 = variable == "RAP_annotation" and "name" in fields.struct(variable)
        return "rap2" if is_rap2 else _MATLAB_FORMATS[variable]
    if suffix in (".txt", ".lst"):  # Excel saves tab-separated tables as .txt too; they start with a header
        source = LabelFile(file, settings.encoding)
        is_plain = not (per_image_format(source) or find_format(source))
        return "list" if is_plain and is_list(stream_lines(file, settings.encoding)) else "table"
    return "pickle" if suffix in (".pkl", ".pickle") else "table"


def load_dataset(settings: DataSettings, root: Path, remembered: Remembered = Remembered()) -> Dataset:  # noqa: B008
    """Read, check and split a data set. Its labels are those of its files."""
    check_storable([root.absolute(), settings.file or ""])
    described = dict.fromkeys(remembered.attributes, "") | settings.phrases
    dataset, layout = read_dataset(replace_settings(settings, phrases=described), root, remembered.cutting)
    if settings.phrases and not layout.has_protocol:
        dataset = with_unlisted(dataset, root, settings)
    if settings.metadata and not dataset.metadata:
        raise AttrbankError(f"data.metadata names columns of a table, and {settings.name} is not read from one.")
    if settings.unseen and dataset.classes is None and settings.format != "peta":
        raise AttrbankError("data.unseen needs labels with a class column, or the source sets of --dataset peta.")
    dataset = renamed(dataset, settings.rename) if settings.rename else dataset
    check_phrases(settings.phrases)
    dataset = shaped(with_described(dataset, list(described)), settings)
    check_groups_described(dataset, settings.phrases)
    if settings.protocol == "published" or (settings.protocol == "auto" and layout.has_protocol):
        return finish_dataset(dataset, settings, None, bool(settings.phrases))
    if not (described and dataset.is_bare):
        check_labels(dataset, settings)
    dataset, content = remembered.content_of(dataset)
    dataset = without_divided_folders(dataset, content.recorded)
    return finish_dataset(dataset, settings, content, bool(described))


def check_labels(dataset: Dataset, settings: DataSettings) -> None:
    """Refuse labels from which a model could only learn to say yes, or nothing at all."""
    source, (negatives, positives) = _source(dataset), label_counts(dataset.labels).T
    if not (negatives.any() or positives.any() or settings.phrases):
        raise AttrbankError(f"{source} has no label: every cell of its attributes is empty or unknown. {BY_WORDS}")
    is_described = np.array(list(map(bool, phrases_of(dataset.attributes, settings.phrases))))
    least = np.where(is_described, LEAST_LABELS, 1)  # a phrase's first few answers may all be yes
    ticked = np.flatnonzero((negatives == 0) & (positives >= least) & (positives < len(dataset)))
    if len(ticked) and settings.empty != "unknown":
        names = ", ".join(dataset.attributes[index] for index in ticked)
        raise AttrbankError(
            f"In {source}, these have yes and empty or unknown cells but never no, so a model would say yes to every "
            f"image: {names}. If an empty cell means no, add --set data.empty=no. Or label some images no."
        )


def finish_dataset(
    dataset: Dataset, settings: DataSettings, content: Content | None, is_described: bool = False
) -> Dataset:
    """Complete the splits, and number the identities and classes."""
    dataset = complete_splits(dataset, settings, content, is_described)
    dataset = renumbered(replace(dataset, people=_people(dataset)))
    return dataset.with_validation_in_train() if settings.train_on == "train+val" else dataset


def renumbered(dataset: Dataset) -> Dataset:
    """Number the identities and classes from 0."""
    identities = None if dataset.identities is None else numbered_identities(dataset.identities)
    return replace(dataset, identities=identities, classes=_numbered(dataset.classes))


def shaped(dataset: Dataset, settings: DataSettings) -> Dataset:
    """Check the labels, and keep the attributes and groups that the settings ask for."""
    source = _source(dataset)
    if not len(dataset):
        raise AttrbankError(f"There are no images for the labels in {source}.")
    check_size(source, *dataset.labels.shape)
    repeated = [name for name, count in Counter(dataset.attributes).items() if count > 1]
    if repeated:
        raise AttrbankError(f"The labels in {source} name these attributes twice: {', '.join(repeated)}.")
    dataset = _with_groups(dataset, settings)
    if isinstance(settings.attributes, list):
        check_names(settings.attributes, dataset.attributes, "data.attributes")
        dataset = dataset.take_attributes(list(dict.fromkeys(settings.attributes)))
    elif settings.attributes == "benchmark" and dataset.benchmark:
        dataset = dataset.take_attributes(dataset.benchmark)
    return dataset


def _source(dataset: Dataset) -> Path:
    return dataset.label_files[0] if dataset.label_files else dataset.root


def read_dataset(settings: DataSettings, root: Path, cutting: Cutting) -> tuple[Dataset, Layout]:
    """Read the files as they are. Pictures with no label file are a data set only where there are phrases."""
    if scenes := footage_files(settings):
        if not settings.phrases:
            raise AttrbankError(f"{settings.file} is footage, which has no labels. {BY_WORDS}")
        return read_footage(root, scenes, settings, cutting, settings.name), LAYOUTS["table"]
    _refuse_footage(settings)
    if folder := named_folder(root, settings.file):
        is_own = settings.format in OWN_FORMATS  # other readers know their files by name
        if is_own and settings.phrases and not has_label_file(folder, settings):
            _check_has_no_videos(folder, settings)
            return read_folder(folder, settings), LAYOUTS["table"]
        if (labels := label_file_in(folder, settings) if is_own else None) == folder:
            return reader.read_at(folder, root, settings), LAYOUTS["table"]
        settings = replace_settings(settings, file=labels and str(labels.absolute()))
    name = settings.format
    if name == "auto":
        name = _format_of(find_file(root, settings.file), settings) if settings.file else "table"
    if name not in LAYOUTS:
        raise AttrbankError(f"There is no data.format {name}.{nearest(name, LAYOUTS)}")
    layout = LAYOUTS[name]
    if settings.partition and not layout.has_partitions:
        raise AttrbankError(f"data.partition is {settings.partition}, but {settings.name} has only one partition, 0.")
    try:
        return layout.read(root, settings), layout
    except MissingData as error:
        published = f" It is published at {layout.published}." if layout.published else ""
        raise MissingData(
            f"Cannot find the {settings.name} data: {str(error) or f'there is no folder {root}'}. "
            f"Expected {layout.expected}.{published} Name its folder with --data (DATA= in make)."
        ) from None


def _refuse_footage(settings: DataSettings) -> None:
    """Refuse what names footage, in a data set that has turned out to have none."""
    file = settings.file or ""
    if is_video_name(file):
        raise AttrbankError(f"{file} is a video, so it needs --detect." if settings.detect else f"There is no {file}.")
    refuse_one_picture(file)
    if settings.boxes:
        raise AttrbankError("--boxes goes with a video in --dataset. A table has its boxes in its own columns.")
    if detects_in_photos(settings):
        raise AttrbankError(f"--detect takes a video or a folder of videos or photos, and {settings.name} is neither.")


def _check_has_no_videos(folder: Path, settings: DataSettings) -> None:
    if not settings.detect and any(is_video_name(file.name) for file in files_under(folder)):
        raise AttrbankError(
            f"{folder} has both videos and pictures. To find the people in all of them, add --detect person. "
            "If the pictures are crops, and the videos are to be left out, add --detect nothing."
        )


def _with_groups(dataset: Dataset, settings: DataSettings) -> Dataset:
    """Stated groups replace the reader's, but for exclusive ones that they do not touch."""
    groups, exclusive = dataset.groups, dataset.exclusive
    if settings.groups:
        stated = {name for members in settings.groups.values() for name in members}
        exclusive = [group for group in exclusive if group not in settings.groups and stated.isdisjoint(groups[group])]
        groups = {group: groups[group] for group in exclusive} | settings.groups
    check_groups(groups, dataset.attributes, "data.groups")
    check_names(settings.exclusive, list(groups), "data.exclusive", "group")
    return replace(dataset, groups=groups, exclusive=list(dict.fromkeys(exclusive + settings.exclusive)))


def _people(dataset: Dataset) -> list[str]:
    """A published data set's identities are named as its files have them."""
    if dataset.people or dataset.identities is None:
        return dataset.people
    return ["" if text.startswith("-") else canonical_key(text) for text in map(str, dataset.identities.tolist())]


def _numbered(values: np.ndarray | None) -> np.ndarray | None:
    return None if values is None else np.unique(values, return_inverse=True)[1].astype(np.int32)
