"""The files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from attrbank.core.errors import listing
from attrbank.core.log import log
from attrbank.data.images import is_image_name, is_unread_image_name

HIDDEN = (".", "__MACOSX")


def images_under(folder: Path) -> Iterator[Path]:
    """The images among `files_under`. Those in formats that are not read are counted aloud."""
    unread = []
    for path in files_under(folder):
        if is_image_name(path.name):
            yield path
        elif is_unread_image_name(path.name):
            unread.append(str(path))
    if unread:
        log.warning(listing(f"Passing over {len(unread):,} images. Convert them to JPEG or PNG:", unread))


def files_under(folder: Path) -> Iterator[Path]:
    """The files in a folder and below it, in order of name, without hidden ones. Linked folders are read once."""
    trees = [folder.resolve()]
    for parent, folders, names in os.walk(folder, onerror=_warn_of, followlinks=True):
        shown = sorted(name for name in folders if not name.startswith(HIDDEN))
        folders[:] = [name for name in shown if _is_new(Path(parent, name), trees)]
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith(HIDDEN))


def _is_new(folder: Path, trees: list[Path]) -> bool:
    """Whether a walk that reads these `trees` should enter `folder`. A link that it follows is added to them."""
    target = folder.resolve()
    if not folder.is_symlink():
        return target not in trees  # which an earlier link led to
    if trees[0].is_relative_to(target):
        log.warning(f"Passing over the link {folder}, which leads back up to {target}.")
        return False
    if any(_is_reached(target, tree) for tree in trees):
        log.info(f"Passing over the link {folder}, since {target} is read under another name.")
        return False
    trees.append(target)
    return True


def _is_reached(folder: Path, tree: Path) -> bool:
    return folder.is_relative_to(tree) and not any(step.startswith(HIDDEN) for step in folder.relative_to(tree).parts)


def _warn_of(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):  # callers say so of a folder that is not there
        log.warning(f"Passing over the folder {error.filename}: {error.strerror}.")
