"""MASS (Song et al. 2019): hiding spans from the encoder, and laying them out for the decoder."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cmlm_plugin.data.noise import Noise

Integers = NDArray[np.integer]
Flags = NDArray[np.bool_]

# Uniform starts alone would seldom hide a first or a last word.
SHARE_AT_EACH_END = 0.2


@dataclass(frozen=True, kw_only=True)
class SpanSettings:
    ratio: float = 0.5
    count: int | None = None  # replaces the ratio
    block_size: int = 128
    random_prob: float = 0.1
    keep_prob: float = 0.1


def choose_spans(lengths: Integers, width: int, settings: SpanSettings, noise: Noise) -> Flags:
    """[rows, width] marks: one span in each block of each row's first `lengths` tokens."""
    columns = np.arange(width)
    blocks = columns // settings.block_size
    block_starts = np.arange(blocks[-1] + 1) * settings.block_size
    sizes = np.clip(lengths[:, None] - block_starts, 0, settings.block_size)
    wanted = settings.count or np.maximum(1, (sizes * settings.ratio + 0.5).astype(np.int64))
    span_sizes = np.minimum(wanted, sizes)

    slack = sizes - span_sizes
    kinds, places = noise.uniform(len(block_starts)), noise.uniform(len(block_starts))
    offsets = (places * (slack + 1)).astype(np.int64)
    offsets[kinds < SHARE_AT_EACH_END] = 0
    starts = block_starts + np.where(kinds >= 1 - SHARE_AT_EACH_END, slack, offsets)
    return (columns >= starts[:, blocks]) & (columns < (starts + span_sizes)[:, blocks])


def hide(
    tokens: Integers,
    spans: Flags,
    settings: SpanSettings,
    noise: Noise,
    *,
    mask: int,
    words: Integers,
) -> Integers:
    """The encoder's input. A hidden token becomes the mask or one of `words`, or stays."""
    fates, picks = noise.uniform(tokens.shape[1]), noise.uniform(tokens.shape[1])
    random_words = words[(picks * len(words)).astype(np.int64)]
    replacements = np.where(fates < settings.random_prob, random_words, mask)
    return np.where(spans & (fates < 1 - settings.keep_prob), replacements, tokens)


def extract(tokens: Integers, spans: Flags, *, pad: int) -> tuple[Integers, Integers]:
    """The spans' tokens, padded on the right, and the positions that they came from."""
    sizes = spans.sum(axis=1, keepdims=True)
    positions = np.argsort(~spans, axis=1, kind="stable")[:, : max(1, sizes.max())]
    inside = np.arange(positions.shape[1]) < sizes
    return np.where(inside, np.take_along_axis(tokens, positions, axis=1), pad), positions * inside


def shift(targets: Integers, positions: Integers, *, mask: int, pad: int) -> Integers:
    """A causal decoder's input: each token's predecessor, or the mask at a span's start."""
    follows = np.diff(positions, axis=1, prepend=-2) == 1
    return np.where(targets == pad, pad, np.where(follows, np.roll(targets, 1, axis=1), mask))
