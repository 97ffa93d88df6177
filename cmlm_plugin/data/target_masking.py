"""The CMLM's training masks."""

import numpy as np
from numpy.typing import NDArray

from cmlm_plugin.data.noise import Noise


def choose_masked(present: NDArray[np.bool_], noise: Noise) -> NDArray[np.bool_]:
    """Of each row's N `present` positions, pick a number that is uniform on 1..N, at random."""
    counts = (noise.uniform(1) * present.sum(axis=1, keepdims=True)).astype(np.int64) + 1
    # Draws follow the tokens and not the columns, so the padding side changes nothing.
    token_numbers = np.maximum(present.cumsum(axis=1) - 1, 0)
    draws = np.take_along_axis(noise.uniform(present.shape[1]), token_numbers, axis=1)
    ranks = np.where(present, draws, np.inf).argsort(axis=1).argsort(axis=1)
    return (ranks < counts) & present
