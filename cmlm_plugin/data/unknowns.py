"""Noticing input that the model's dictionary does not cover."""

import logging
from collections.abc import Iterable, Sequence

logger = logging.getLogger(__name__)

HIGHEST_SHARE, FEWEST = 0.05, 3
LINES_CHECKED = 2000  # of a corpus


class UnknownWatch:
    """Warns once, when the share of unknown pieces so far is too high."""

    def __init__(self, name: str, unk: int) -> None:
        self.name = name
        self.unk = unk
        self.pieces = self.unknown = 0
        self.warned = False

    def see(self, sentences: Iterable[Sequence[int]]) -> None:
        """Each sentence ends in an EOS."""
        for ids in sentences:
            self.pieces += len(ids) - 1
            self.unknown += ids.count(self.unk)
        if not self.warned and self.unknown >= max(FEWEST, HIGHEST_SHARE * self.pieces):
            self.warned = True
            logger.warning(
                f"{self.unknown / self.pieces:.0%} of {self.pieces:,} pieces from "
                f"{self.name} are unknown to the model. Check the language, and that the text is "
                "segmented once, with the model's own SentencePiece."
            )
