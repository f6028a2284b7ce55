"""Images as people have them, turned into the pixels that the network sees in training and prediction alike."""

import io
import math
import os
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 80_000_000
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".apng", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
UNREAD_SUFFIXES = (
    *(".heic", ".heif", ".hif", ".jxl", ".jp2", ".tga", ".psd", ".exr"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
)
# Named so that a file's content cannot reach decoders that start other programs, as EPS does.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_MAY_BE_TURNED = re.compile(rb"eXIf|Raw profile type|XML:com.adobe.xmp")

ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO | Image.Image | np.ndarray


class UnreadableImage(ValueError):
    """Carries the reason alone: callers name the image and decide whether to go on."""


def is_image_name(name: str) -> bool:
    """Return whether the name ends as that of an image in a format that is read."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_unread_image_name(name: str) -> bool:
    """Return whether the name ends as that of an image in a format that is not read, such as HEIC."""
    return name.lower().endswith(UNREAD_SUFFIXES)


def open_rgb(source: ImageSource) -> Image.Image:
    """Open an upright 8-bit RGB image, whatever the mode, EXIF rotation or extension of `source`."""
    return open_first_frame(source)[0]


def open_first_frame(source: ImageSource) -> tuple[Image.Image, bool]:
    """Open an image as `open_rgb` does, and return too whether the file has more frames or pages."""
    if isinstance(source, bytes | bytearray | memoryview):
        source = io.BytesIO(source)
    with _reading(source):
        if isinstance(source, np.ndarray):
            return _to_rgb(_from_array(source)), False
        if isinstance(source, Image.Image):
            return _to_rgb(_upright(source.copy())), False
        with Image.open(source, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableImage(f"{image.width} × {image.height} pixels is over the limit of {MAX_PIXELS:,}")
            return _to_rgb(_upright(image)), _has_more_frames(image)


def stated_pixels(content: bytes) -> float:
    """Return how many pixels a file's header states, without decoding them. Beyond what Pillow opens, infinity."""
    with _reading(content), suppress(Image.DecompressionBombError):
        return math.prod(Image.open(io.BytesIO(content), formats=_FORMATS).size)
    return math.inf


def upright_size(path: os.PathLike[str]) -> tuple[int, int]:
    """Return the width and height that `open_rgb` would give. The header of a JPEG or PNG is enough for that."""
    with _reading(path), Image.open(os.fspath(path), formats=_FORMATS) as image:
        if image.format in ("JPEG", "MPO"):
            is_turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return (image.height, image.width) if is_turned else image.size
        # A PNG's orientation may follow its pixels, and Pillow would decode those to find it.
        if image.format == "PNG" and not _MAY_BE_TURNED.search(Path(path).read_bytes()):
            return image.size
    return open_rgb(path).size


@contextmanager
def _reading(source: ImageSource) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        is_unread = isinstance(source, str | os.PathLike) and is_unread_image_name(os.fspath(source))
        advice = "; convert it to JPEG or PNG" if is_unread else ""
        raise UnreadableImage(f"not an image in any of {', '.join(_FORMATS)}{advice}") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"it is over the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:  # the last is AVIF's
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def _upright(image: Image.Image) -> Image.Image:
    """Turn it in place. Pillow then writes its EXIF anew, which fails on a mistyped tag that nothing here needs."""
    image.load()
    exif = image.getexif()
    for tag in set(exif) - {ExifTags.Base.Orientation}:
        del exif[tag]
    ImageOps.exif_transpose(image, in_place=True)
    return image


def cropped(image: Image.Image, box: Iterable[float]) -> Image.Image:
    """Return the part of a box (left, top, right, bottom) that lies within the image."""
    left, top, right, bottom = edges = tuple(map(float, box))
    if not (all(map(math.isfinite, edges)) and left < right and top < bottom):
        raise UnreadableImage(f"the box {edges} is empty; expected left < right and top < bottom")
    if right <= 0 or bottom <= 0 or left >= image.width or top >= image.height:
        raise UnreadableImage(f"the box {edges} lies outside its frame of {image.width} × {image.height}")
    left, top = max(math.floor(left), 0), max(math.floor(top), 0)
    right, bottom = min(math.ceil(right), image.width), min(math.ceil(bottom), image.height)
    return image.crop((left, top, right, bottom))


def resized(image: Image.Image, height: int, width: int) -> np.ndarray:
    """Return uint8 pixels of shape (height, width, 3)."""
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


def side_by_side(image: Image.Image, sizes: Sequence[tuple[int, int]]) -> np.ndarray:
    """Resize an image to each height and width, and lay those views in a row, with black below the shorter ones."""
    if len(sizes) == 1:
        return resized(image, *sizes[0])
    tallest = max(height for height, _ in sizes)
    return np.hstack([np.pad(resized(image, *size), ((0, tallest - size[0]), (0, 0), (0, 0))) for size in sizes])


def _has_more_frames(image: Image.Image) -> bool:
    if image.format == "MPO":  # a phone's photo, with its preview or depth map
        return False
    try:
        return bool(getattr(image, "is_animated", False))
    except (OSError, ValueError, LookupError, struct.error):  # a GIF that is damaged after a sound first frame
        return True


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8 or not array.size or not (array.ndim == 2 or array.shape[2:] in ((3,), (4,))):
        raise UnreadableImage(
            f"expected uint8 of shape (H, W), (H, W, 3) or (H, W, 4), got {array.dtype} {array.shape}"
        )
    return Image.fromarray(array)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips these at 255, which turns a 16-bit picture white.
        values = np.asarray(image, np.float32)
        top = 65535 if image.mode != "F" or values.max() > 255 else 255 if values.max() > 1 else 1
        image = Image.fromarray(np.rint(values * (255 / top)).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
