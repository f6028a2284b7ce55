"""Files at fsspec URLs, read through passing failures and with credentials kept out of all messages."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import fsspec
import tenacity

from attrbank.core.messages import AttrbankError, log, needs_extra
from attrbank.core.text import CREDENTIALS, redacted

TIMEOUT_SECONDS = 10  # to connect, and between two pieces of an answer
PATIENCE_SECONDS = 20  # after which a failing request is not begun again
ATTEMPTS = 9
FIRST_WAIT_SECONDS = 0.05
PASSING_STATUSES = (408, 429)  # beside those from 500


def read_remote(url: str, name: str, size: int | None) -> bytes:
    """Read the file `name` under `url`, trying again if it has fewer than `size` bytes."""

    def fetch() -> bytes:
        content = _reader(url)(name)
        if size is not None and len(content) < size:
            raise EOFError(f"{len(content):,} of its {size:,} bytes came; if that lasts, the file is cut short")
        return content

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=tenacity.stop_after_attempt(ATTEMPTS) | tenacity.stop_after_delay(PATIENCE_SECONDS),
        wait=tenacity.wait_random_exponential(FIRST_WAIT_SECONDS, max=4),
        reraise=True,
    )
    try:
        return retrying(fetch)
    except (FileNotFoundError, AttrbankError):
        raise
    except Exception as error:  # each fsspec backend raises its own kinds
        # The cause is dropped, since it may quote the URL whole.
        reason = redacted(f"{type(error).__name__}: {error}").removesuffix(": ")
        raise AttrbankError(
            f"Cannot read {name} from {redacted(url)} ({reason}). Check the address, the endpoint and the credentials."
        ) from None


def _may_pass(error: BaseException) -> bool:
    if not isinstance(error, Exception) or isinstance(
        error, FileNotFoundError | PermissionError | ValueError | AttrbankError
    ):
        return False
    status = getattr(error, "status", None)
    return not isinstance(status, int) or status >= 500 or status in PASSING_STATUSES


@lru_cache(maxsize=8)
def _reader(url: str) -> Callable[[str], bytes]:
    if url.startswith(("s3://", "s3a://")):
        return _s3_reader(url)
    options = {}
    if url.startswith(("http://", "https://")):
        with needs_extra("Reading over HTTP", "http"):
            import aiohttp
        timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS)
        options["client_kwargs"] = {"timeout": timeout, "trust_env": True}  # for http_proxy and the like
    address, mark, query = url.partition("?")
    filesystem, root = fsspec.core.url_to_fs(address, **options)
    return lambda name: filesystem.cat_file(f"{root.rstrip('/')}/{name}{mark}{query}")


def _s3_reader(url: str) -> Callable[[str], bytes]:
    with needs_extra("Reading from S3", "s3"):
        import botocore.session
        import s3fs  # noqa: F401
    limits = {"connect_timeout": TIMEOUT_SECONDS, "read_timeout": TIMEOUT_SECONDS, "retries": {"total_max_attempts": 1}}
    options: dict[str, Any] = {"config_kwargs": limits, "max_concurrency": 1}  # or s3fs asks for each file's size first
    if (login := CREDENTIALS.search(url)) and login["secret"]:
        options |= {"key": unquote(login["user"]), "secret": unquote(login["secret"])}
    elif botocore.session.get_session().get_credentials() is None:
        log.info("No AWS credentials were found, so the bucket is read as a public one.")
        options["anon"] = True
    filesystem, root = fsspec.core.url_to_fs(redacted(url), **options)
    filesystem.retries = 1  # its own would multiply ours
    return lambda name: filesystem.cat_file(f"{root.rstrip('/')}/{name}")
