"""Temperature sampling of corpora of unequal size."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def epoch_counts(sizes: Sequence[int], temperature: float) -> list[int]:
    """Each corpus's examples in an epoch: in proportion to size^(1/temperature), same total."""
    weights = (np.array(sizes) / max(sizes)) ** (1 / temperature)
    return np.rint(weights / weights.sum() * sum(sizes)).astype(int).tolist()


def draw(size: int, count: int, generator: np.random.Generator) -> NDArray[np.integer]:
    """`count` indices below `size`, in which none occurs twice more often than another."""
    rounds, rest = divmod(count, size) if size else (0, 0)
    return np.concatenate([np.tile(np.arange(size), rounds), generator.permutation(size)[:rest]])
