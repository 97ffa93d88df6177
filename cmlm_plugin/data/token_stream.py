"""A binarised corpus as one memory-mapped array, and the passages to train on within it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from fairseq.data.indexed_dataset import MMapIndexedDataset, infer_dataset_impl
from numpy.typing import NDArray

from cmlm_plugin.errors import UsageError

Integers = NDArray[np.integer]


@dataclass(frozen=True)
class Passages:
    """Stretches of a stream. None includes the EOS that ends its line."""

    starts: Integers
    lengths: Integers

    def select(self, chosen: NDArray[Any]) -> "Passages":
        return Passages(self.starts[chosen], self.lengths[chosen])

    def join_documents(self) -> "Passages":
        """Merge each run of lines between empty ones. The EOS tokens inside it stay."""
        edges = np.diff(self.lengths > 0, prepend=False, append=False).nonzero()[0]
        firsts, lasts = edges[::2], edges[1::2] - 1
        starts = self.starts[firsts]
        return Passages(starts, self.starts[lasts] + self.lengths[lasts] - starts)

    def cut(self, longest: int) -> "Passages":
        """Cut long passages into nearly equal parts of at most `longest`. Empty ones vanish."""
        parts = -(-self.lengths // longest)
        if parts.max(initial=0) <= 1:
            return self.select(parts > 0)
        owners = np.repeat(np.arange(len(parts)), parts)
        numbers = np.arange(len(owners)) - (parts.cumsum() - parts)[owners]
        begins, ends = ((numbers + i) * self.lengths[owners] // parts[owners] for i in (0, 1))
        return Passages(self.starts[owners] + begins, (ends - begins).astype(np.int32))


class TokenStream:
    def __init__(self, prefix: str) -> None:
        """`prefix` is the path without .bin or .idx."""
        if infer_dataset_impl(prefix) != "mmap":
            raise UsageError(f"{prefix} is not memory-mapped. Binarise with --dataset-impl mmap.")
        self.prefix = prefix
        self.dtype = self._index().dtype

    def _index(self) -> Any:
        return MMapIndexedDataset.Index(self.prefix + ".idx")

    @cached_property
    def _tokens(self) -> Integers:
        return np.memmap(self.prefix + ".bin", dtype=self.dtype, mode="r").view(np.ndarray)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker maps the file again and is not sent a copy.
        return {"prefix": self.prefix, "dtype": self.dtype}

    def lines(self) -> Passages:
        index = self._index()  # its arrays are valid only while it lives
        return Passages(index.sizes.cumsum(dtype=np.int64) - index.sizes, index.sizes - 1)

    def read(self, passages: Passages, width: int, *, eos: int, pad: int) -> Integers:
        """The passages as rows, each ended by EOS and padded on the right."""
        columns, lengths = np.arange(width), passages.lengths[:, None]
        inside = columns < lengths
        tokens = self._tokens[passages.starts[:, None] + columns * inside]
        return np.where(inside, tokens, np.where(columns == lengths, eos, pad))
