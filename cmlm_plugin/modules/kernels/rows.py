"""The work between int8 products, fused so that each row is fetched from memory once.

A row of activations is `low + step * levels`, with its (low, step) in `ranges`. Its product with
the weights is then `step * products + low * weight_sums + bias`.
"""

from typing import Any

import numpy as np
from numba import float32, prange
from numpy.typing import NDArray

from cmlm_plugin.modules.kernels.compiling import (
    HIGHEST_RANK,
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

Bytes = NDArray[np.uint8]

# A least-squares fit of (P(x) - 1/2) / x in x², for the normal distribution P on [-4, 4].
G0, G1, G2, G3 = map(np.float32, [0.39790974, -0.064615741, 0.0087937587, -0.00081869014])
G4, G5, G6 = map(np.float32, [4.845359e-05, -1.6239998e-06, 2.327725e-08])


@inlined
def _gelu(x: Any) -> Any:
    """Within 3e-4, which is far less than one of the 256 levels that the result is rounded to."""
    near = x if x > float32(-4) else float32(-4)
    near = near if near < float32(4) else float32(4)
    s = near * near
    series = G0 + s * (G1 + s * (G2 + s * (G3 + s * (G4 + s * (G5 + s * G6)))))
    return x * (float32(0.5) + near * series)


@serial
def _quantise(values: Floats, levels: Bytes, ranges: Floats) -> None:
    use_widest_vectors()
    bottom, top = np.int32(HIGHEST_RANK), np.int32(LOWEST_RANK)
    for index in range(len(values)):
        bottom, top = min(bottom, rank(values[index])), max(top, rank(values[index]))
    low = unrank(bottom)
    step = max((unrank(top) - low) / float32(255), float32(1e-30))
    ranges[0], ranges[1] = low, step
    inverse = float32(1) / step
    for index in range(len(values)):
        levels[index] = np.int32((values[index] - low) * inverse + float32(0.5))


@inlined
def _scaled(product: Any, low: Any, step: Any, weight_sum: Any, bias: Any) -> Any:
    return step * product + (low * weight_sum + bias)


@parallel
def quantise(x: Floats, levels: Bytes, ranges: Floats) -> None:
    for row in prange(len(x)):
        use_widest_vectors()
        _quantise(x[row], levels[row], ranges[row])


@parallel
def normalise_and_quantise(
    x: Floats, gain: Floats, bias: Floats, eps: float, levels: Bytes, ranges: Floats
) -> None:
    for row in prange(len(x)):
        use_widest_vectors()
        values, normal = x[row], np.empty_like(gain)
        total = squares = float32(0)
        for index in range(len(values)):
            total += values[index]
        mean = total / float32(len(values))
        for index in range(len(values)):
            squares += (values[index] - mean) * (values[index] - mean)
        factor = float32(1 / np.sqrt(squares / len(values) + eps))
        for index in range(len(values)):
            normal[index] = (values[index] - mean) * factor * gain[index] + bias[index]
        _quantise(normal, levels[row], ranges[row])


@parallel
def scale(products: Floats, ranges: Floats, weight_sums: Floats, bias: Floats) -> None:
    for row in prange(len(ranges)):
        use_widest_vectors()
        values, low, step = products[row], ranges[row, 0], ranges[row, 1]
        for index in range(len(values)):
            values[index] = _scaled(values[index], low, step, weight_sums[index], bias[index])


@parallel
def scale_and_add(
    products: Floats, ranges: Floats, weight_sums: Floats, bias: Floats, x: Floats
) -> None:
    for row in prange(len(ranges)):
        use_widest_vectors()
        values, added, low, step = products[row], x[row], ranges[row, 0], ranges[row, 1]
        for index in range(len(values)):
            value = _scaled(values[index], low, step, weight_sums[index], bias[index])
            values[index] = value + added[index]


@parallel
def scale_activate_and_quantise(
    products: Floats, ranges: Floats, weight_sums: Floats, bias: Floats, gelu: bool, levels: Bytes
) -> None:
    """The new levels' ranges replace the old."""
    for row in prange(len(ranges)):
        use_widest_vectors()
        values, low, step = products[row], ranges[row, 0], ranges[row, 1]
        active = np.empty_like(bias)
        for index in range(len(values)):
            value = _scaled(values[index], low, step, weight_sums[index], bias[index])
            active[index] = _gelu(value) if gelu else value if value > 0 else float32(0)
        _quantise(active, levels[row], ranges[row])


@parallel
def scale_and_choose(
    products: Floats,
    ranges: Floats,
    weight_sums: Floats,
    bias: Floats,
    banned: NDArray[np.int64],
    eos: int,
    words: NDArray[np.int64],
    log_probs: Floats,
) -> None:
    """Each row's best column that is not banned, with its log-probability and that of `eos`."""
    for row in prange(len(ranges)):
        use_widest_vectors()
        values, low, step = products[row], ranges[row, 0], ranges[row, 1]
        top = np.int32(LOWEST_RANK)
        for index in range(len(values)):
            value = _scaled(values[index], low, step, weight_sums[index], bias[index])
            values[index] = value
            top = max(top, rank(value))
        highest, total = unrank(top), float32(0)
        for index in range(len(values)):
            total += exp(values[index] - highest)
        normaliser = highest + np.log(total)
        log_probs[1, row] = values[eos] - normaliser

        for index in banned:
            if values[index] == highest:
                top = np.int32(LOWEST_RANK)
            values[index] = -np.inf
        if top == LOWEST_RANK:
            highest = values.max()
        first = np.int32(len(values) - 1)
        for index in range(len(values)):
            first = min(first, np.int32(index if values[index] == highest else HIGHEST_RANK))
        words[row], log_probs[0, row] = first, highest - normaliser
