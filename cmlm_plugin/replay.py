"""CUDA graphs. For a small batch, launching the kernels takes far longer than running them."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Tensors = tuple[Tensor, ...]

# Recording costs about two calls, which a shape that comes only once would never pay back.
CALLS_BEFORE_RECORDING = 1
MOST_GRAPHS = 1024


@dataclass(frozen=True)
class Recording:
    graph: torch.cuda.CUDAGraph
    inputs: Tensors
    outputs: Tensors


class Replayer:
    """Runs functions of CUDA tensors, from a graph if their shapes have come before."""

    def __init__(self) -> None:
        self.calls: Counter[Hashable] = Counter()
        self.recordings: dict[Hashable, Recording] = {}
        self.memory_pool: Any = None

    def __call__(self, function: Callable[..., Tensors], settings: Any, *inputs: Tensor) -> Tensors:
        """`function(settings, *inputs)`, which must not read a tensor back to the host."""
        key = (function.__name__, settings, *(tensor.shape for tensor in inputs))
        if key not in self.recordings:
            self.calls[key] += 1
            if self.calls[key] <= CALLS_BEFORE_RECORDING or len(self.recordings) >= MOST_GRAPHS:
                return function(settings, *inputs)
            self.recordings[key] = self._record(function, settings, inputs)
        recording = self.recordings[key]
        for place, tensor in zip(recording.inputs, inputs, strict=True):
            place.copy_(tensor)
        recording.graph.replay()
        # The graphs share their memory, so the next replay may overwrite these.
        return tuple(output.clone() for output in recording.outputs)

    def _record(
        self, function: Callable[..., Tensors], settings: Any, inputs: Tensors
    ) -> Recording:
        if self.memory_pool is None:
            self.memory_pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        graph, inputs = torch.cuda.CUDAGraph(), tuple(tensor.clone() for tensor in inputs)
        # torch.cuda.graph would also empty the allocator's cache, which costs more than the rest.
        with torch.cuda.stream(self.stream):
            graph.capture_begin(self.memory_pool, capture_error_mode="thread_local")
            try:
                outputs = function(settings, *inputs)
            finally:
                graph.capture_end()
        return Recording(graph, inputs, outputs)
