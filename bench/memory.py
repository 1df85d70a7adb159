"""A model's size, and the peak memory of a stretch of time, which needs Linux and glibc."""

import ctypes
import gc
import pickle
from pathlib import Path
from types import SimpleNamespace


def pickled_bytes(model: object) -> int:
    """Counted as they are written, since a forest may take gigabytes."""
    sizes: list[int] = []
    counter = SimpleNamespace(write=lambda chunk: sizes.append(memoryview(chunk).nbytes))
    pickle.dump(model, counter, protocol=5)
    return sum(sizes)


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
