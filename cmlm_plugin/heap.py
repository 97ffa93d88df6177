"""Tuning glibc's allocator for tensors whose sizes change with every batch."""

import ctypes
import mmap
import platform
from pathlib import Path

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -2, -3, -4
LARGEST_THRESHOLD = 32 << 20
GROWTH = 512 << 20  # of address space; a page costs nothing until it is used
MOST_HOLES = 128 << 20
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_advised_up_to = 0
_usual_pages = 0


def reuse_freed_memory() -> None:
    """By default each large tensor goes back to the kernel, and is faulted in again next step."""
    if _GLIBC is not None:
        _GLIBC.mallopt(M_MMAP_THRESHOLD, LARGEST_THRESHOLD)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, 2 * GROWTH)


def reuse_memory_of_any_size() -> None:
    """For training, whose logits and gradients are above the largest threshold that glibc takes."""
    if _GLIBC is not None:
        _GLIBC.mallopt(M_MMAP_MAX, 0)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, -1)


def prefer_huge_pages() -> None:
    """Call before a model is built for decoding, which they speed up. They slow training down."""
    global _advised_up_to
    if _GLIBC is not None:
        _GLIBC.mallopt(M_TOP_PAD, GROWTH)
        _GLIBC.malloc.restype = ctypes.c_void_p
        _advised_up_to = _advised_up_to or _top()
        _GLIBC.free(ctypes.c_void_p(_GLIBC.malloc(LARGEST_THRESHOLD - (1 << 20))))  # grow now
        _advise_growth()


def _top() -> int:
    assert _GLIBC is not None
    _GLIBC.sbrk.restype = ctypes.c_size_t
    return _GLIBC.sbrk(ctypes.c_ssize_t(0)) // mmap.PAGESIZE * mmap.PAGESIZE


def _advise_growth() -> None:
    global _advised_up_to
    if _GLIBC is not None and _advised_up_to:
        start, _advised_up_to = _advised_up_to, _top()
        if (size := _advised_up_to - start) > 0:
            _GLIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)


def release_freed_memory() -> None:
    """Give back the holes that small, long-lived allocations leave in the heap."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(ctypes.c_size_t(GROWTH if _advised_up_to else 0))


def after_batch() -> None:
    """Limit the holes. The first batch after a release shows how much memory one needs."""
    global _usual_pages
    _advise_growth()
    if _GLIBC is not None:
        pages = int(Path("/proc/self/statm").read_bytes().split()[1])
        _usual_pages = _usual_pages or pages
        if (pages - _usual_pages) * mmap.PAGESIZE > MOST_HOLES:
            release_freed_memory()
            _usual_pages = 0
