"""Files of the Hugging Face hub: pinned, downloaded once, and known by their content."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from attrbank.core.messages import AttrbankError, log, needs_extra, readable_size
from attrbank.store.files import file_digest, json_digest, replacing

SHA256_LENGTH = 64
NOT_SERVED = (400, 401, 403, 404, 410)  # HTTP statuses; any other may pass, and is no reason to leave the pin


class Pin(NamedTuple):
    commit: str
    sha256: str  # of the repository's large file that we read


# A key says nothing of pinned weights but their backbone's name, so a pin must never move to other content.
PINS = {
    "facebook/detr-resnet-50": Pin(
        "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81"
    ),
    "google/siglip2-base-patch16-224": Pin(
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", "61a7b147390c64585d6c3543dd6fc636906c9af3865a5548f27f31aee1d4c8e2"
    ),
    "timm/ViT-B-16-SigLIP2": Pin(
        "eee10eff6dd8cabae2d7f379d4e8cfcd352030aa", "d0a51069d2fa6c95b371b3bffd2a2c765c1815004798ee99f075290dbca73041"
    ),
    "timm/mobilenetv3_large_100.ra_in1k": Pin(
        "96f46a1c52932f27492dff66c72378eb99b443a7", "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85"
    ),
    "timm/resnet18.a1_in1k": Pin(
        "491b427b45c94c7fb0e78b5474cc919aff584bbf", "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
    ),
    "timm/vit_base_patch14_dinov2.lvd142m": Pin(
        "4685c99dabffe5affac90bd99dbffd25801ae58d", "55cbb5d887b336d430e649c277b85a1429e724871f9d02ac16203235886d8c7b"
    ),
    "timm/vit_small_patch14_dinov2.lvd142m": Pin(
        "4610ca143709d58a633b6397a74412c2c3842454", "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081"
    ),
}


@dataclass(frozen=True)
class HubFile:
    """A file at its repository's pinned commit, or on the main branch where a hub, such as a mirror, lacks that."""

    repository: str
    name: str
    older_name: str | None = None  # under which a repository without safetensors has the same weights

    def path(self) -> Path:
        """Return the copy on this machine. Only if there is none is the hub asked."""
        if cached := self.cached():
            return cached
        try:
            revision, name, metadata = self._offered()
            log.info(f"Downloading {readable_size(metadata.size or 0)} from {self.repository}, once.")
            return Path(_client().hf_hub_download(self.repository, name, revision=revision))
        except Exception as error:  # the hub's errors and its HTTP client's have no other common base
            reason = str(error).strip()[:600]
            raise AttrbankError(f"Cannot download {self.name} of {self.repository}: {reason}") from error

    def sha256(self) -> str | None:
        """Return the digest of what `path` gives, or None if the file is neither here nor to be had."""
        if not self.cached():
            try:
                etag = self._offered()[2].etag or ""
            except Exception:  # `path` says what is wrong, if the file turns out to be needed
                return None
            if len(etag) == SHA256_LENGTH:  # the hub tags a large file with its SHA-256, which saves the download
                return etag
        return _remembered_digest(self.path())

    def cached(self) -> Path | None:
        """Return the copy in the hub's cache on this machine, if there is one."""
        for revision, name in self._candidates():
            found = _client().try_to_load_from_cache(self.repository, name, revision=revision)
            if isinstance(found, str):
                return Path(found)
        return None

    def _candidates(self) -> list[tuple[str, str]]:
        revisions = [PINS[self.repository].commit, "main"] if self.repository in PINS else ["main"]
        return list(product(revisions, filter(None, [self.name, self.older_name])))

    def _offered(self) -> tuple[str, str, Any]:
        """Return the first revision and name that the hub serves, with that file's metadata."""
        client, refusals = _client(), []
        for revision, name in self._candidates():
            url = client.hf_hub_url(self.repository, name, revision=revision)
            try:
                return revision, name, client.get_hf_file_metadata(url, timeout=client.constants.HF_HUB_ETAG_TIMEOUT)
            except client.utils.HfHubHTTPError as error:
                if error.response.status_code not in NOT_SERVED:
                    raise
                refusals.append(error)
        raise refusals[0]


def _remembered_digest(path: Path) -> str:
    """Return a file's SHA-256, which is noted by its size and time, so that gigabytes are read only once."""
    status = path.stat()
    name = json_digest([path.absolute().as_uri(), status.st_size, status.st_mtime_ns])
    note = Path(_client().constants.HF_ASSETS_CACHE, "attrbank", name)
    with suppress(OSError):
        return note.read_text("ascii")
    digest = file_digest(path)
    with suppress(OSError), replacing(note) as temporary:  # the hub's cache may be read-only
        temporary.write_text(digest, "ascii")
    return digest


def _client() -> Any:
    """Import the hub's client late, so that a run with weights of its own does not need it."""
    with needs_extra("Reading pretrained weights"):
        import huggingface_hub.constants
        import huggingface_hub.utils
    return huggingface_hub
