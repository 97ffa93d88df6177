"""Training inputs that are made from a first guess at the whole target. Shapes as in `modules`."""

from typing import NamedTuple

from torch import Tensor

from cmlm_plugin.modules.selection import at_random, draws

REVEALED_PER_ERROR = 0.5


class Exercise(NamedTuple):
    inputs: Tensor  # [B, N], what the decoder reads
    counted: Tensor  # [B, N], true where it must predict the target


def with_glances(
    plain: Exercise, target: Tensor, guesses: Tensor, present: Tensor, *, share: float, mask: int
) -> Exercise:
    """Glancing (Qian et al. 2021): a share of the rows show more tokens the worse their guess."""
    errors = (guesses.ne(target) & present).sum(dim=1)
    revealed = at_random(present, (REVEALED_PER_ERROR * errors).long())
    hidden, rows = present & ~revealed, draws(target[:, :1]) < share
    return Exercise(
        target.masked_fill(hidden, mask).where(rows, plain.inputs),
        hidden.where(rows, plain.counted),
    )


def with_guesses(plain: Exercise, guesses: Tensor, present: Tensor, *, rate: float) -> Exercise:
    """Correction (Huang et al. 2022): some visible tokens are guesses, and must be restored."""
    guessed = present & ~plain.counted & (draws(guesses) < rate)
    return Exercise(guesses.where(guessed, plain.inputs), plain.counted | guessed)
