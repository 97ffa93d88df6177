"""Attention over packed rows of tokens."""

import math
from typing import Any

import numpy as np
import torch
from numba import float32, prange, uint64
from numpy.typing import NDArray
from torch import Tensor

from cmlm_plugin.modules.kernels.compiling import (
    LOWEST_RANK,
    Floats,
    exp,
    inlined,
    parallel,
    rank,
    serial,
    unrank,
    use_widest_vectors,
)
from cmlm_plugin.modules.kernels.tiles import (
    BLOCK,
    TILE_COLUMNS,
    TILE_ROWS,
    multiply_tile,
    transpose_block,
)

Bounds = NDArray[np.int64]  # row i is the tokens from bounds[i] to bounds[i + 1]


@inlined
def _whole_tiles(columns: int) -> int:
    return (columns + TILE_COLUMNS - 1) // TILE_COLUMNS * TILE_COLUMNS


@inlined
def _exponentiate(weights: Floats, row: int, count: int) -> Any:
    """The softmax of a row's first `count` scores, but for the factor that is returned."""
    top, span = np.int32(LOWEST_RANK), weights.shape[1]
    for key in range(span):
        top = max(top, rank(weights[row, key]) if key < count else np.int32(LOWEST_RANK))
    highest, total = unrank(top), float32(0)
    for key in range(span):
        weight = exp(weights[row, key] - highest) if key < count else float32(0)
        weights[row, key] = weight
        total += weight
    return float32(1) / total


@serial
def _attend_heads(
    queries: Floats, keys: Floats, values: Floats, out: Floats, strides: Any, sizes: Any
) -> None:
    """n queries and s keys, in heads of width d. Each array is flat, with a stride a token."""
    use_widest_vectors()
    (query_stride, key_stride, value_stride, out_stride), (n, s, heads, d) = strides, sizes
    span, width, scale = _whole_tiles(s), _whole_tiles(d), float32(d**-0.5)
    own_keys, own_values = np.zeros((span, width), np.float32), np.zeros((s, width), np.float32)
    turned_keys, tile = np.empty((width, span), np.float32), np.zeros((TILE_ROWS, d), np.float32)
    weights = np.empty((TILE_ROWS, span), np.float32)
    mixed, factors = np.empty((TILE_ROWS, width), np.float32), np.empty(TILE_ROWS, np.float32)

    for head in range(0, heads * d, d):
        for key in range(s):
            for c in range(d):
                own_keys[key, c] = keys[uint64(key * key_stride + head + c)]
                own_values[key, c] = values[uint64(key * value_stride + head + c)]
        for key in range(0, span, BLOCK):
            for c in range(0, d, BLOCK):
                transpose_block(turned_keys, own_keys, key, c)
        for first in range(0, n, TILE_ROWS):
            rows = min(TILE_ROWS, n - first)
            for row in range(rows):
                for c in range(d):
                    tile[row, c] = queries[uint64((first + row) * query_stride + head + c)] * scale
            for column in range(0, span, TILE_COLUMNS):
                multiply_tile(weights, tile, turned_keys, column, d)
            for row in range(rows):
                factors[row] = _exponentiate(weights, row, s)
            for column in range(0, width, TILE_COLUMNS):
                multiply_tile(mixed, weights, own_values, column, s)
            for row in range(rows):
                start, factor = (first + row) * out_stride + head, factors[row]
                for c in range(d):
                    out[uint64(start + c)] = mixed[row, c] * factor


@parallel
def _attend_rows(
    queries: Floats,
    keys: Floats,
    values: Floats,
    out: Floats,
    strides: tuple[int, int, int, int],
    query_bounds: Bounds,
    key_bounds: Bounds,
    heads: int,
    shares: int,
) -> None:
    rows, d, run = len(key_bounds) - 1, strides[3] // heads, heads // shares
    # Each thread takes a run of heads from every row: equal work, and neighbouring memory.
    for job in prange(shares * rows):
        column, row = np.int64(job) // rows * run * d, np.int64(job) % rows
        first, first_key = query_bounds[row], key_bounds[row]
        n = query_bounds[row + 1] - first
        if n > 0:
            _attend_heads(
                queries[first * strides[0] + column :],
                keys[first_key * strides[1] + column :],
                values[first_key * strides[2] + column :],
                out[first * strides[3] + column :],
                (strides[0], strides[1], strides[2], strides[3]),
                (n, key_bounds[row + 1] - first_key, run, d),
            )


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, query_bounds: Bounds, key_bounds: Bounds
) -> Tensor:
    """Each row of [tokens, H, D/H] queries attends to the same row of keys and values."""
    tokens, heads, d = queries.shape
    mixed = np.empty((tokens, heads, d), np.float32)
    mixed[query_bounds[-1] :] = 0
    strides = (queries.stride(0), keys.stride(0), values.stride(0), heads * d)
    # Flat views, because numba does not vectorise over an array with gaps.
    flat = (
        x.as_strided([(x.size(0) - 1) * stride + heads * d], [1]).numpy()
        for x, stride in zip((queries, keys, values), strides, strict=False)
    )
    shares = math.gcd(heads, torch.get_num_threads())
    query_bounds = np.ascontiguousarray(query_bounds)
    _attend_rows(*flat, mixed.ravel(), strides, query_bounds, key_bounds, heads, shares)
    return torch.from_numpy(mixed)
