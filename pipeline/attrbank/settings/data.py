"""The settings that say which data set, and how to read it."""

from typing import Annotated, Literal

from msgspec import Meta

from attrbank.settings.types import Section, Share, Whole


class DataSettings(Section, frozen=True):
    name: str = ""
    format: str = "auto"
    file: str | None = None
    partition: Whole = 0
    attributes: Literal["benchmark", "all"] | list[str] = "benchmark"
    val_share: Share = 0.1
    test_share: Share = 0.2
    seed: Whole = 0
    protocol: Literal["auto", "strict", "published"] = "auto"
    train_on: Literal["train", "train+val"] = "train"
    train_on_val: bool = False
    unseen: list[str | int] = []
    uncertain: Literal["unknown", "negative"] = "unknown"
    groups: dict[str, list[str]] = {}
    exclusive: list[str] = []
    coding: Literal["0/1", "0/1/-1", "0/1/2", "-1/1", "-1/1/0", "1/2", "2/1"] = "0/1"
    empty: Literal["auto", "no", "unknown"] = "auto"
    encoding: str = "utf-8"
    sheet: str | None = None
    image_column: str | None = None
    split_column: str | None = None
    identity_column: str | None = None
    class_column: str | None = None
    ignore_columns: list[str] = []
    categorical: list[str] = []
    metadata: list[str] = []
    attribute_columns: list[str] = []
    tags: list[str] = []
    tag_separator: Annotated[str, Meta(min_length=1)] | None = None
    box_columns: list[str] = []
    box_format: Literal["auto", "corners", "size", "centre"] = "auto"
    find_splits: bool = True
    image_list: str | None = None
    names_file: str | None = None
    demo_images: Annotated[int, Meta(ge=40, le=10**6)] = 4000


# These say how to read a table of labels.
TABLE_SETTINGS = tuple(
    f"data.{name}"
    for name in (
        "attributes",
        "groups",
        "exclusive",
        "coding",
        "empty",
        "encoding",
        "sheet",
        "image_column",
        "ignore_columns",
        "categorical",
        "attribute_columns",
        "tags",
        "tag_separator",
        "box_columns",
        "box_format",
    )
)
