"""A translation's passes, for a terminal."""

from collections.abc import Sequence

from cmlm_plugin.data.symbols import WORD_START
from cmlm_plugin.translator import Draft

# The least confidence for each of a terminal's colours: plain, yellow, red.
COLOURS = [(0.7, "39"), (0.4, "33"), (0.0, "31")]
EMPTY_SLOT = "·"


def readable(pieces: Sequence[str]) -> list[str]:
    """Each piece with the space that goes before it. An EOS before the end is an empty slot."""
    pieces = [*(EMPTY_SLOT if one == "</s>" else one for one in pieces[:-1]), *pieces[-1:]]
    if any(WORD_START in piece for piece in pieces):
        return [piece.replace(WORD_START, " ").replace("</s>", " </s>") for piece in pieces]
    return [f" {piece}" for piece in pieces]


def masked_next(history: Sequence[Draft], step: int) -> list[bool]:
    last = step + 1 == len(history)
    return [False] * len(history[step].pieces) if last else history[step + 1].predicted


def trace(history: Sequence[Draft], *, colour: bool) -> str:
    """One line a pass. The pieces in brackets are masked again for the next."""
    lines = []
    for step, draft in enumerate(history):
        line = f"pass {step + 1:<2}"
        cells = readable(draft.pieces), draft.confidences, masked_next(history, step)
        for piece, confidence, masked in zip(*cells, strict=True):
            word = piece.strip()
            shown = piece.removesuffix(word) + (f"[{word}]" if masked else word)
            code = next(code for least, code in COLOURS if confidence >= least)
            line += f"\033[{code}m{shown}\033[0m" if colour else shown
        lines.append(line + "\n")
    return "".join(lines)
