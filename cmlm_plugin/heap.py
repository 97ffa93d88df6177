"""Tuning glibc's allocator for tensors whose sizes change with every batch."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_freed_memory() -> None:
    """By default each large tensor goes back to the kernel, and is faulted in again next step."""
    if _GLIBC is not None:
        _GLIBC.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, 1 << 30)


def reuse_memory_of_any_size() -> None:
    """For training, whose logits and gradients are above the largest threshold that glibc takes."""
    if _GLIBC is not None:
        _GLIBC.mallopt(M_MMAP_MAX, 0)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, -1)


def release_freed_memory() -> None:
    """Give back the holes that oneDNN's long-lived kernels leave in the heap."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
