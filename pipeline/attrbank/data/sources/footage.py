"""Which files of a data set are whole scenes, from which crops have to be cut. It imports without NumPy."""

from pathlib import Path

from attrbank.core.messages import AttrbankError
from attrbank.core.text import is_video_name
from attrbank.settings.schema import DataSettings

DETECTOR_SETTINGS = ("data.detect", "data.detector", "data.least_confidence")
FOOTAGE_SETTINGS = (*DETECTOR_SETTINGS, "data.boxes", "data.first_frame")
NOTHING = "nothing"  # the value of data.detect that takes each picture for a crop


def detects_in_photos(settings: DataSettings) -> bool:
    """Return whether a class to find has been named. Only a video implies one."""
    return settings.detect not in (None, NOTHING)


def refuse_one_picture(name: str) -> None:
    """Refuse a picture, such as a GIF, where a table or a video is expected."""
    from attrbank.data.images import is_image_name

    if is_image_name(name):
        raise AttrbankError(f"{name} is one picture. Name its folder, or convert an animation to a video such as MP4.")


def footage_files(settings: DataSettings) -> list[Path]:
    """Return the scenes that `data.file` names: a video, a folder's videos, or with `data.detect` its photos too.

    A folder that has any picture is otherwise one of crops, and has no scenes.
    """
    path = Path(settings.file or "")
    if not path.is_absolute() or settings.detect == NOTHING:
        return []
    if not path.is_dir():
        return [path] if is_video_name(path.name) and path.is_file() else []
    from attrbank.data.images import is_image_name
    from attrbank.data.paths import files_under

    files = []
    for file in files_under(path):
        is_photo = is_image_name(file.name)
        if not (is_photo or is_video_name(file.name)) or file.relative_to(path).parts[0] == "cache":
            continue
        if is_photo and not detects_in_photos(settings):
            return []
        files.append(file)
    return files
