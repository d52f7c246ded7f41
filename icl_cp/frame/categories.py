"""A column of categories as 0/1 columns, one for each common category."""

import numpy as np

from .cells import Text


class Categories:
    """The categories that are common among the training rows, or that one query can make so."""

    def __init__(self, text: Text, needed: int) -> None:
        self._needed = needed
        counts = np.bincount(text.codes, minlength=len(text.levels))
        levels = sorted(text.levels[counts >= needed - 1], key=lambda word: (word.casefold(), word))
        self._positions = {level: position for position, level in enumerate(levels)}
        self.codes = self.encode(text)
        self._counts = np.bincount(self.codes + 1, minlength=len(levels) + 1)[1:]

    def __len__(self) -> int:
        return len(self._positions)

    def encode(self, text: Text) -> np.ndarray:
        """Each row's position among these categories, or −1."""
        positions = [self._positions.get(level, -1) for level in text.levels]
        return np.array(positions, np.int16)[text.codes]

    def kept(self, codes: np.ndarray) -> np.ndarray:
        """[m, categories]: which have a column, with each query among the tokens."""
        tokens, counts = len(self.codes) + 1, self._counts + indicators(codes, np.arange(len(self)))
        kept = (self._needed <= counts) & (counts <= tokens - 2)
        # Two categories that make up the whole column need only one, as a column of booleans has.
        binary = (kept.sum(1) == 2) & ((counts * kept).sum(1) == tokens)
        return kept & ~(binary[:, None] & (kept.cumsum(1) == 1))


def indicators(codes: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """[rows, categories]: whether each row is of each category."""
    return codes[:, None] == categories
