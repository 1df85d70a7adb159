"""Counts the memory of device arrays, and refuses more than a limit."""

import collections


class OutOfMemoryError(MemoryError):
    """Stands in for cupy.cuda.memory.OutOfMemoryError."""

    def __init__(self, size, total, limit):
        super().__init__(f"No room for {size:,} bytes beside {total:,}, within {limit:,}.")
        self._size, self._total, self._limit = size, total, limit


class MemoryPool:
    """Stands in for cupy.cuda.MemoryPool. As there, each method is about the current device."""

    def __init__(self, machine):
        self._machine = machine
        self._used, self._held, self._limits = (collections.Counter() for _ in range(3))

    def allocate(self, n_bytes):
        """Returns the function that frees them, into the pool's reserve."""
        device = self._machine.device_id
        used, limit = self._used[device], self._limits[device]
        if limit and used + n_bytes > limit:
            raise OutOfMemoryError(n_bytes, used, limit)
        self._used[device] += n_bytes
        self._held[device] = max(self._held[device], used + n_bytes)
        return lambda: self._used.subtract({device: n_bytes})

    def set_limit(self, size=None):
        self._limits[self._machine.device_id] = size or 0

    def used_bytes(self):
        return self._used[self._machine.device_id]

    def total_bytes(self):
        return self._held[self._machine.device_id]

    def free_bytes(self):
        return self.total_bytes() - self.used_bytes()

    def free_all_blocks(self):
        self._held[self._machine.device_id] = self.used_bytes()
