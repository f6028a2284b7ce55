"""Images as people have them, turned into the pixels that the network sees in training and prediction alike."""

import math
import os
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 80_000_000
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
# Named so that a file's content cannot reach decoders that start other programs, as EPS does.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")

ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray


class UnreadableImage(ValueError):
    """Carries the reason alone: callers name the image and decide whether to go on."""


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def open_rgb(source: ImageSource | BinaryIO) -> Image.Image:
    """An upright 8-bit RGB image, whatever the mode, EXIF rotation or extension of `source`."""
    try:
        if isinstance(source, np.ndarray):
            return _to_rgb(_from_array(source))
        if isinstance(source, Image.Image):
            return _to_rgb(ImageOps.exif_transpose(source))
        with Image.open(source, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableImage(f"{image.width} × {image.height} pixels is over the limit of {MAX_PIXELS:,}")
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except UnidentifiedImageError as error:
        raise UnreadableImage(f"not an image in any of {', '.join(_FORMATS)}") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"it is over the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def cropped(image: Image.Image, box: Iterable[float]) -> Image.Image:
    """The part of a box (left, top, right, bottom) that lies within the image."""
    left, top, right, bottom = edges = tuple(map(float, box))
    if not (all(map(math.isfinite, edges)) and left < right and top < bottom):
        raise UnreadableImage(f"the box {edges} is empty; expected left < right and top < bottom")
    if right <= 0 or bottom <= 0 or left >= image.width or top >= image.height:
        raise UnreadableImage(f"the box {edges} lies outside its frame of {image.width} × {image.height}")
    return image.crop(
        (
            max(math.floor(left), 0),
            max(math.floor(top), 0),
            min(math.ceil(right), image.width),
            min(math.ceil(bottom), image.height),
        )
    )


def resized(image: Image.Image, height: int, width: int) -> np.ndarray:
    """uint8 pixels of shape (height, width, 3)."""
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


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
