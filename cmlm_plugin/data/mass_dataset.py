"""Batches for MASS. They are built by array operations, straight from the mapped files."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary, FairseqDataset

from cmlm_plugin.data import sampling
from cmlm_plugin.data.corpora import Corpus, Side
from cmlm_plugin.data.noise import Noise
from cmlm_plugin.data.span_masking import Integers, SpanSettings, choose_spans, extract, hide, shift
from cmlm_plugin.data.symbols import never_output
from cmlm_plugin.data.target_masking import choose_masked


class MassDataset(FairseqDataset):
    def __init__(
        self,
        corpora: Sequence[Corpus],
        dictionary: Dictionary,
        *,
        languages: Sequence[str],
        spans: SpanSettings,
        left_to_right: bool,
        seed: int,
        temperature: float | None,
    ) -> None:
        """With a `temperature`, each epoch has a new sample and new spans. Otherwise none does."""
        self.corpora = corpora
        self.spans = spans
        self.left_to_right = left_to_right
        self.seed = seed
        self.fresh = temperature is not None
        self.pad, self.eos, self.mask = dictionary.pad(), dictionary.eos(), len(dictionary)
        self.words = np.setdiff1d(
            np.arange(dictionary.nspecial, self.mask), never_output(dictionary)
        )
        self.language_rows = np.array(
            [
                [languages.index(side.language) for side in (one.source, one.target)]
                for one in corpora
            ]
        )
        self.monolingual = np.array([corpus.monolingual for corpus in corpora])
        self.counts = sampling.epoch_counts([len(one) for one in corpora], temperature or 1)
        self.ends = np.cumsum(self.counts)
        self._sample(epoch=1)

    def _sample(self, epoch: int) -> None:
        """Index i of this epoch is example `examples[i]` of the corpus that `ends` puts it in."""
        self.epoch = epoch
        generator = np.random.default_rng([self.seed, epoch])
        examples, sizes = [], []
        for corpus, count in zip(self.corpora, self.counts, strict=True):
            drawn = sampling.draw(len(corpus), count, generator)
            examples.append(drawn)
            lengths = np.maximum(corpus.source.passages.lengths, corpus.target.passages.lengths)
            sizes.append(lengths[drawn].astype(np.int32) + 1)
        self.examples, self.sizes = np.concatenate(examples), np.concatenate(sizes)

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        return not self.fresh

    def set_epoch(self, epoch: int) -> None:
        if self.fresh and epoch != self.epoch:
            self._sample(epoch)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> int:
        return index

    def num_tokens(self, index: int) -> int:
        return int(self.sizes[index])

    size = num_tokens

    def num_tokens_vec(self, indices: Integers) -> Integers:
        return self.sizes[indices].astype(np.int64)

    def ordered_indices(self) -> Integers:
        shuffled = np.random.default_rng([self.seed, self.epoch, 1]).permutation(len(self))
        return shuffled[self.sizes[shuffled].argsort(kind="stable")]

    def filter_indices_by_size(
        self, indices: Integers, max_sizes: int | tuple[int, int]
    ) -> tuple[Integers, list[int]]:
        fits = self.sizes[indices] <= np.min(max_sizes)
        return indices[fits], indices[~fits].tolist()

    def collater(self, samples: list[int]) -> dict[str, Any]:
        if not samples:
            return {}
        indices = np.array(samples)
        owners = self.ends.searchsorted(indices, side="right")
        source, text = self._read(indices, owners)
        source_lengths = (source != self.pad).sum(axis=1)

        noise = Noise.of(indices, seed=self.seed, epoch=self.epoch)
        monolingual = self.monolingual[owners, None]
        spans = choose_spans(source_lengths - 1, source.shape[1], self.spans, noise) & monolingual
        source = hide(source, spans, self.spans, noise, mask=self.mask, words=self.words)
        # Of a sentence pair, the "span" is the whole translation.
        predicted = np.where(monolingual, spans, text != self.pad)
        target, positions = extract(text, predicted, pad=self.pad)
        if self.left_to_right:
            inputs = shift(target, positions, mask=self.mask, pad=self.pad)
        else:
            inputs = np.where(choose_masked(target != self.pad, noise), self.mask, target)

        net_input = {
            "src_tokens": source,
            "src_lengths": source_lengths,
            "prev_output_tokens": inputs,
            "positions": positions,
            "source_languages": self.language_rows[owners, 0],
            "target_languages": self.language_rows[owners, 1],
        }
        return {
            "id": torch.from_numpy(indices),
            "nsentences": len(indices),
            "ntokens": int(source_lengths.sum()),
            "net_input": {name: torch.from_numpy(array) for name, array in net_input.items()},
            "target": torch.from_numpy(target),
        }

    def _read(self, indices: Integers, owners: Integers) -> tuple[Integers, Integers]:
        """The encoder's text and the decoder's, both whole and of one width."""
        width = int(self.sizes[indices].max())

        def read(side: Side, examples: Integers) -> Integers:
            passages = side.passages.select(examples)
            return side.stream.read(passages, width, eos=self.eos, pad=self.pad)

        source, text = np.empty((2, len(indices), width), dtype=np.int64)
        for owner in np.unique(owners):
            corpus, rows = self.corpora[owner], owners == owner
            examples = self.examples[indices[rows]]
            source[rows] = read(corpus.source, examples)
            text[rows] = source[rows] if corpus.monolingual else read(corpus.target, examples)
        return source, text
