"""Attention over packed rows of tokens, and its gradient.

A head has n queries and s keys of width d. `Part`s are flat arrays, each with its stride between
tokens: numba does not vectorise over an array with gaps.
"""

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
from cmlm_plugin.modules.kernels.tiles import multiply, scratch, transpose

Bounds = NDArray[np.int64]  # row i is the tokens from bounds[i] to bounds[i + 1]
Part = tuple[Floats, int]


@serial
def _load(matrix: Floats, part: Part, first: int, count: int, column: int, d: int) -> None:
    use_widest_vectors()
    flat, stride = part
    for row in range(count):
        for c in range(d):
            matrix[row, c] = flat[uint64((first + row) * stride + column + c)]


@serial
def _store(matrix: Floats, part: Part, first: int, count: int, column: int, d: int) -> None:
    use_widest_vectors()
    flat, stride = part
    for row in range(count):
        for c in range(d):
            flat[uint64((first + row) * stride + column + c)] = matrix[row, c]


@serial
def _softmax(weights: Floats, n: int, s: int, scale: float, causal: bool) -> None:
    use_widest_vectors()
    for row in range(n):
        top, seen = np.int32(LOWEST_RANK), row + 1 if causal else s
        for key in range(weights.shape[1]):
            top = max(top, rank(weights[row, key]) if key < seen else np.int32(LOWEST_RANK))
        highest, total = unrank(top), float32(0)
        for key in range(weights.shape[1]):
            weight = exp((weights[row, key] - highest) * scale) if key < seen else float32(0)
            weights[row, key] = weight
            total += weight
        for key in range(weights.shape[1]):
            weights[row, key] *= float32(1) / total


@serial
def _softmax_gradient(gradient: Floats, weights: Floats, n: int, scale: float) -> None:
    use_widest_vectors()
    for row in range(n):
        mean = float32(0)
        for key in range(weights.shape[1]):
            mean += gradient[row, key] * weights[row, key]
        for key in range(weights.shape[1]):
            gradient[row, key] = weights[row, key] * (gradient[row, key] - mean) * scale


@inlined
def _job(job: int, bounds: Any, heads: int, shares: int, d: int) -> Any:
    """Each thread takes a run of heads from every row: equal work, and neighbouring memory."""
    query_bounds, key_bounds = bounds
    rows, width = len(key_bounds) - 1, heads // shares * d
    share, row = np.int64(job) // rows, np.int64(job) % rows
    first, first_key = query_bounds[row], key_bounds[row]
    n, s = query_bounds[row + 1] - first, key_bounds[row + 1] - first_key
    return first, n, first_key, s, share * width, (share + 1) * width


@serial
def _forward_job(parts: Any, job: Any, d: int, causal: bool) -> None:
    (queries, keys, values, out), (first, n, first_key, s, start, stop) = parts, job
    q, k, turned, weights = scratch(n, d), scratch(s, d), scratch(d, s), scratch(n, s)
    for column in range(start, stop if n else 0, d):
        _load(q, queries, first, n, column, d)
        _load(k, keys, first_key, s, column, d)
        multiply(weights, q, transpose(turned, k, s, d), n, d)
        _softmax(weights, n, s, float32(d**-0.5), causal)
        _load(k, values, first_key, s, column, d)
        _store(multiply(q, weights, k, n, s), out, first, n, column, d)


@serial
def _backward_job(parts: Any, job: Any, d: int, causal: bool) -> None:
    queries, keys, values, upstream, to_queries, to_keys, to_values = parts
    first, n, first_key, s, start, stop = job
    q, above, k, v = scratch(n, d), scratch(n, d), scratch(s, d), scratch(s, d)
    weights, slopes, turned, flipped = scratch(n, s), scratch(n, s), scratch(d, s), scratch(s, n)
    scale = float32(d**-0.5)
    for column in range(start, stop, d):
        _load(q, queries, first, n, column, d)
        _load(above, upstream, first, n, column, d)
        _load(k, keys, first_key, s, column, d)
        _load(v, values, first_key, s, column, d)
        multiply(weights, q, transpose(turned, k, s, d), n, d)
        _softmax(weights, n, s, scale, causal)
        multiply(slopes, above, transpose(turned, v, s, d), n, d)
        _softmax_gradient(slopes, weights, n, scale)
        multiply(v, transpose(flipped, weights, n, s), above, s, n)
        _store(v, to_values, first_key, s, column, d)
        _store(
            multiply(v, transpose(flipped, slopes, n, s), q, s, n), to_keys, first_key, s, column, d
        )
        _store(multiply(q, slopes, k, n, s), to_queries, first, n, column, d)


# A parallel loop cannot take nested tuples, so the parts come as arrays and strides.
@parallel
def _forward(
    flat: Any, at: Any, bounds: Any, heads: int, shares: int, d: int, causal: bool
) -> None:
    (q, k, v, out), (query_bounds, key_bounds) = flat, bounds
    for job in prange(shares * (len(key_bounds) - 1)):
        parts = (q, at[0]), (k, at[1]), (v, at[2]), (out, at[3])
        _forward_job(parts, _job(job, (query_bounds, key_bounds), heads, shares, d), d, causal)


@parallel
def _backward(
    flat: Any, at: Any, bounds: Any, heads: int, shares: int, d: int, causal: bool
) -> None:
    (q, k, v, up, to_q, to_k, to_v), (query_bounds, key_bounds) = flat, bounds
    for job in prange(shares * (len(key_bounds) - 1)):
        parts = (q, at[0]), (k, at[1]), (v, at[2]), (up, at[3])
        results = (to_q, at[4]), (to_k, at[5]), (to_v, at[6])
        own = _job(job, (query_bounds, key_bounds), heads, shares, d)
        _backward_job(parts + results, own, d, causal)


def _run(kernel: Any, inputs: Any, results: Any, bounds: Any, causal: bool) -> list[Tensor]:
    """`results` holds each output's tokens, and how many of them are real and not spare."""
    _, heads, d = inputs[0].shape
    outputs = [np.empty((tokens, heads, d), np.float32) for tokens, _ in results]
    for output, (_, real) in zip(outputs, results, strict=True):
        output[real:] = 0
    strides = [x.stride(0) for x in inputs] + [heads * d] * len(outputs)
    flat = [
        x.as_strided([(x.size(0) - 1) * stride + heads * d], [1]).numpy(force=True)
        for x, stride in zip(inputs, strides, strict=False)
    ] + [output.ravel() for output in outputs]
    shares = math.gcd(heads, torch.get_num_threads())
    kernel(tuple(flat), tuple(strides), bounds, heads, shares, d, causal)
    return [torch.from_numpy(output) for output in outputs]


def _attend(inputs: Any, bounds: Any, causal: bool) -> Tensor:
    return _run(_forward, inputs, [(inputs[0].size(0), bounds[0][-1])], bounds, causal)[0]


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bounds: Any, causal: bool, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        ctx.settings = bounds, causal
        return _attend(inputs, bounds, causal)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        (queries, keys, values), (bounds, causal) = ctx.saved_tensors, ctx.settings
        results = [(len(queries), bounds[0][-1])] + 2 * [(len(keys), bounds[1][-1])]
        inputs = queries, keys, values, upstream.contiguous()
        return None, None, *_run(_backward, inputs, results, bounds, causal)


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    query_bounds: Bounds,
    key_bounds: Bounds,
    causal: bool,
) -> Tensor:
    """Each row of [tokens, H, D/H] queries attends to the same row of keys and values."""
    inputs, bounds = (queries, keys, values), (np.ascontiguousarray(query_bounds), key_bounds)
    if torch.is_grad_enabled():
        return _Attend.apply(bounds, causal, *inputs)
    return _attend(inputs, bounds, causal)
