"""Compiled loops for a CPU. numba builds each on its first use and caches it on disk.

Each output row comes from its own inputs alone, in a fixed order. torch's attention rounds
differently with each batch's padding, and int8 or bf16 would grow that into another translation.

Import this package only where it is needed: numba takes a third of a second to load.
"""

from cmlm_plugin.modules.kernels.compiling import share_torch_threads

share_torch_threads()
