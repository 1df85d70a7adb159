"""The table that a verbose booster prints."""

import math
import time


class Report:
    """``verbose=1`` prints rounds 1 to 10, then 20 to 100, and so on; more prints every round."""

    def __init__(self, verbose: int, n_to_add: int, is_sampled: bool) -> None:
        self.verbose, self.n_to_add, self.is_sampled = verbose, n_to_add, is_sampled
        self.n_added, self.started = 0, time.perf_counter()
        self._print("Iter", "Train Loss", "OOB Improve", "Remaining Time")

    def add_round(self, number: int, scores: tuple[float, float, float]) -> None:
        self.n_added += 1
        if self.verbose == 1 and self.n_added % 10 ** (len(str(self.n_added)) - 1):
            return
        left = (time.perf_counter() - self.started) * (self.n_to_add / self.n_added - 1)
        remaining = f"{left / 60:.2f}m" if left > 60 else f"{left:.2f}s"
        improvement = "" if math.isnan(scores[2]) else f"{scores[2]:.4f}"
        self._print(str(number + 1), f"{scores[0]:.4f}", improvement, remaining)

    def _print(self, number: str, loss: str, improvement: str, remaining: str) -> None:
        cells = [loss, improvement, remaining] if self.is_sampled else [loss, remaining]
        print(number.rjust(10), *(cell.rjust(16) for cell in cells), flush=True)
