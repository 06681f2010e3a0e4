"""Keeps a program's resident memory close to what it uses."""

import ctypes
from contextlib import suppress

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def limit_heap_growth() -> None:
    """Call before any thread starts. It does nothing with a C library other than glibc.

    glibc gives each thread a heap of its own, up to eight for each core of the node, and each keeps its peak size.
    Python's threads take turns, so one serves them as well. Left to itself, glibc also stops returning large blocks
    to the system once it has seen one freed, such as a listing of pods.
    """
    with suppress(AttributeError, OSError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 2**20)
