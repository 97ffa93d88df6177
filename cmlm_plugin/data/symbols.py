"""The dictionary entries that are not words."""

import re
from collections.abc import Callable

from fairseq.data import Dictionary
from torch import Tensor

MASK_TEXT = "<mask>"
WORD_START = "\u2581"  # SentencePiece's mark


def never_output(dictionary: Dictionary) -> list[int]:
    """Padding, the unused <s>, and the fillers with which fairseq rounds up the size."""
    fillers = [
        index
        for index, symbol in enumerate(dictionary.symbols)
        if symbol.startswith("madeupword") and re.fullmatch(r"madeupword\d{4,}", symbol)
    ]
    return [dictionary.bos(), dictionary.pad(), *fillers]


def is_empty(sources: Tensor, *, pad: int, eos: int) -> Tensor:
    """The rows without a word. They translate to nothing, where a model would invent a sentence."""
    return (sources.eq(pad) | sources.eq(eos)).all(dim=1)


def encode_pieces(dictionary: Dictionary, pieces: list[str]) -> list[int]:
    """Ids without the final EOS. A literal <pad> or </s> is unknown text, never that symbol."""
    unk, indices = dictionary.unk(), dictionary.indices
    ids = (indices.get(piece, unk) for piece in pieces)
    return [index if index >= dictionary.nspecial else unk for index in ids]


def segment_around_masks(
    line: str, segment: Callable[[str], str], dictionary: Dictionary
) -> list[str]:
    """The pieces of a line in which each <mask> stands for one piece."""
    first, *rest = line.split(MASK_TEXT)
    pieces = segment(first.strip()).split()
    for text in rest:
        after = segment(text.strip()).split()
        # In "<mask>." the segmenter takes the full stop for the start of a word.
        if after and not text[0].isspace():
            joined = after[0].removeprefix(WORD_START)
            if not joined or joined in dictionary:
                after[:1] = joined.split()
        pieces += [MASK_TEXT, *after]
    return pieces
