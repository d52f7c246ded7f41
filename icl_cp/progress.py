"""Progress bars that show only on a terminal."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")

_LONG_FILE = 2**20  # bytes
_showing = threading.Lock()  # nested and concurrent bars would draw over each other


def track(iterable: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items, with a bar."""
    with _bar() as bar:
        yield from bar.track(iterable, total=total, description=description) if bar else iterable


def chunks(count: int, size: int, description: str | None) -> Iterable[slice]:
    """Slices of `size` items, or of one at least, with a bar if there are several."""
    size = max(1, size)
    slices = [slice(start, start + size) for start in range(0, count, size)]
    return track(slices, description) if description and len(slices) > 1 else slices


@contextmanager
def open_tracked(path: Path) -> Iterator[BinaryIO]:
    """Open a file to read its bytes, with a bar if it is long."""
    size = path.stat().st_size
    with path.open("rb") as file, _bar(wanted=size > _LONG_FILE) as bar:
        yield bar.wrap_file(file, size, description="Reading") if bar else file


@contextmanager
def _bar(wanted: bool = True) -> "Iterator[Progress | None]":
    """A display on stderr, if that is a terminal and shows no other bar."""
    if not (wanted and sys.stderr and sys.stderr.isatty() and _showing.acquire(blocking=False)):
        yield None
        return
    try:
        from rich.console import Console
        from rich.progress import Progress

        # Redirected stdout would land on stderr, and be missing from a pipe.
        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            yield bar
    finally:
        _showing.release()


def track_parts(parts: Iterable[tuple[Item, int]], description: str, total: int) -> Iterator[Item]:
    """Yield items that come with their sizes, which sum to `total`. A single item shows no bar."""
    percents, done = track(range(100), description), 0
    for item, size in parts:
        if size < total and not done:
            next(percents)
        yield item
        if size < total:
            for _ in range(100 * done // total, 100 * (done + size) // total):
                next(percents, None)
        done += size
