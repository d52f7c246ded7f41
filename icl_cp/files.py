"""Writing files so that a failure never leaves half of one."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PREFIX = ".icl-cp-"


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same file name, and move it to `path` on success."""
    path = Path(path)
    if _is_stream(path):
        yield path
        return
    target = path.resolve()  # write through a link
    with _folder_beside(path) as folder:
        temporary = folder / path.name
        yield temporary
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)


def check_writable(path: Path) -> None:
    """Raise now what `atomic_path` would for a missing or closed folder."""
    if not _is_stream(path):
        with _folder_beside(path):
            pass


def _is_stream(path: Path) -> bool:
    """A rename would replace /dev/null itself."""
    return path.is_char_device() or path.is_fifo()


@contextmanager
def _folder_beside(path: Path) -> Iterator[Path]:
    """A temporary folder. Errors inside it name `path`, which is the file that the user knows."""
    parent = path.resolve().parent
    if not parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {parent}.")
    try:
        with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as folder:
            yield Path(folder)
    except OSError as error:
        if error.errno and (error.filename is None or _PREFIX in str(error.filename)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
