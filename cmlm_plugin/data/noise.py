"""Random numbers that depend on the seed, the epoch and the example, and on nothing else.

Batch-mates, worker processes and a resumed run therefore never change an example's masks.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


def _scramble(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's mixing step. One generator object an example would cost more than the rest."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@dataclass
class Noise:
    """Successive draws for a batch of examples."""

    states: NDArray[np.uint64]

    @classmethod
    def of(cls, examples: NDArray[np.integer], *, seed: int, epoch: int) -> "Noise":
        states = examples.astype(np.uint64)
        for part in (seed, epoch):
            states = _scramble(states) ^ np.uint64(part)
        return cls(states)

    def uniform(self, columns: int) -> NDArray[np.float64]:
        """[examples, columns] numbers in [0, 1). Asking for more columns changes no other draw."""
        self.states = _scramble(self.states)
        bits = _scramble(_scramble(self.states[:, None] ^ np.arange(columns, dtype=np.uint64)))
        return (bits >> np.uint64(11)) / float(1 << 53)
