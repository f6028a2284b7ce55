"""Paths and fsspec URLs behind one way to read a file."""

import os
import stat
from pathlib import Path

from attrbank.core.errors import AttrbankError
from attrbank.core.urls import is_url


def local_file(folder: str, name: str) -> Path:
    """The plain file `name`, which must really lie in the folder: a stranger's link could lead anywhere."""
    path = Path(os.path.realpath(Path(folder) / name))
    if not path.is_relative_to(os.path.realpath(folder)):
        raise AttrbankError(f"{Path(folder) / name} is a link that leads out of its folder. Copy it with `cp -RL`.")
    if not stat.S_ISREG(path.stat().st_mode):
        raise FileNotFoundError(path)
    return path


def read_file(location: str, name: str, size: int | None = None) -> bytes:
    """The bytes of `name` under a folder or URL. Raises FileNotFoundError where there is no such file.

    From a URL, a failed request is made again, and so is one that gives fewer than `size` bytes.
    """
    if not is_url(location):
        return local_file(location, name).read_bytes()
    from attrbank.store.remote import read_remote

    return read_remote(location, name, size)
