"""Rows of unequal length as one flat run of tokens, so that no layer works on padding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from cmlm_plugin.modules import hardware
from cmlm_plugin.modules.padding import round_up, within


@dataclass(frozen=True)
class Layout:
    """Converts between a [rows, width, ...] grid and flat [tokens, ...].

    Packed, the flat form has the real tokens and then a few spare ones that nothing reads.
    A GPU keeps the padding: to count the real tokens would make the host wait.
    """

    lengths: Tensor  # [rows]; a packed row may be empty
    width: int

    @cached_property
    def packed(self) -> bool:
        return not hardware.wants_fixed_shapes(self.lengths.device)

    @cached_property
    def present(self) -> Tensor:
        return within(self.lengths, self.width)

    @cached_property
    def real(self) -> Tensor:
        """Of the flat tokens, those that are neither padding nor spare."""
        if not self.packed:
            return self.present.flatten()
        return torch.arange(len(self._places_and_spares)) < len(self._places)

    @cached_property
    def bounds(self) -> NDArray[np.int64]:
        """Packed row i runs from bounds[i] to bounds[i + 1]."""
        return np.concatenate([[0], self.lengths.numpy().cumsum()])

    @cached_property
    def _places(self) -> Tensor:
        return self.present.flatten().nonzero().squeeze(1)

    @cached_property
    def _places_and_spares(self) -> Tensor:
        count = len(self._places)
        return F.pad(self._places, (0, round_up(count) - count))

    def pack(self, grid: Tensor) -> Tensor:
        """A grid of one row stands for every row."""
        if not self.packed:
            return grid.expand(len(self.lengths), *grid.shape[1:]).flatten(0, 1)
        if len(grid) == 1:
            return grid[0].index_select(0, self._places_and_spares % self.width)
        return grid.flatten(0, 1).index_select(0, self._places_and_spares)

    def spread(self, flat: Tensor) -> Tensor:
        if self.packed:
            grid = flat.new_zeros(len(self.lengths) * self.width, *flat.shape[1:])
            flat = grid.index_copy_(0, self._places, flat[: len(self._places)])
        return flat.unflatten(0, (-1, self.width))

    def find(self, places: Tensor) -> Tensor:
        """Indices into the flattened grid to indices into the flat form."""
        return torch.searchsorted(self._places, places) if self.packed else places
