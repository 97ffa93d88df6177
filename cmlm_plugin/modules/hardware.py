"""Which kernels are fast on this machine."""

import functools

import torch

_CPU = torch.cpu.get_capabilities()

# torch multiplies fp32 matrices with MKL, which runs at half speed on AMD processors.
PREFER_ONEDNN = "AMD" in _CPU.get("cpu_name", "") and hasattr(torch.ops.mkldnn, "_linear_pointwise")
HAS_ONEDNN = torch.backends.mkldnn.is_available() and _CPU.get("architecture") == "x86_64"


def wants_fixed_shapes(device: torch.device) -> bool:
    """A shape that depends on a tensor's values makes the host wait for a GPU."""
    return device.type != "cpu"


@functools.cache
def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(_CPU.get("avx512_bf16"))
