"""Paths and fsspec URLs behind one way to read a file."""

import os
import stat
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from attrbank.core.errors import AttrbankError, needs_extra
from attrbank.core.urls import CREDENTIALS, is_url, redacted

TIMEOUT_SECONDS = 10


def local_file(folder: str, name: str) -> Path:
    """The plain file `name`, which must really lie in the folder: a stranger's link could lead anywhere."""
    path = Path(os.path.realpath(Path(folder) / name))
    if not path.is_relative_to(os.path.realpath(folder)):
        raise AttrbankError(f"{Path(folder) / name} is a link that leads out of its folder. Copy it with `cp -RL`.")
    if not stat.S_ISREG(path.stat().st_mode):
        raise FileNotFoundError(path)
    return path


def read_file(location: str, name: str) -> bytes:
    """The bytes of `name` under a folder or URL. Raises FileNotFoundError where there is no such file."""
    if not is_url(location):
        return local_file(location, name).read_bytes()
    try:
        return _remote_reader(location)(name)
    except (FileNotFoundError, AttrbankError):
        raise
    except Exception as error:  # each fsspec backend raises its own kinds
        # The cause is dropped, since it may quote the URL whole.
        raise AttrbankError(
            redacted(f"Cannot read {name} from {location} ({type(error).__name__}: {error} ). ")
            + "Check the address, the endpoint and the credentials."
        ) from None


@lru_cache(maxsize=8)
def _remote_reader(url: str) -> Callable[[str], bytes]:
    import fsspec

    options: dict[str, Any] = {}
    address, mark, query = url.partition("?")
    if url.startswith(("s3://", "s3a://")):
        with needs_extra("Reading from S3", "s3"):
            import s3fs  # noqa: F401
        limits = {"connect_timeout": TIMEOUT_SECONDS, "read_timeout": 3 * TIMEOUT_SECONDS}
        options["config_kwargs"] = {**limits, "retries": {"total_max_attempts": 1}}  # s3fs retries by itself
        options["max_concurrency"] = 1  # or s3fs asks for each file's size first, to fetch it in parts
        if (login := CREDENTIALS.search(url)) and login["secret"]:
            options |= {"key": unquote(login["user"]), "secret": unquote(login["secret"])}
        address, mark, query = redacted(url), "", ""
    filesystem, root = fsspec.core.url_to_fs(address, **options)
    return lambda name: filesystem.cat_file(f"{root.rstrip('/')}/{name}{mark}{query}")
