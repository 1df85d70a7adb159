"""The peak memory of one stretch of a process's life. Needs Linux and glibc."""

import ctypes
import gc
from pathlib import Path


def release() -> None:
    """Hand freed memory back to the system, so that using it again counts as growth."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def reset_peak() -> float | None:
    """Lower the peak to the present level and return it, or None if the system cannot."""
    if not hasattr(ctypes.CDLL(None), "malloc_trim"):
        return None
    release()
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    return peak_mib()


def peak_mib() -> float:
    """The largest resident size since the last reset."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024
