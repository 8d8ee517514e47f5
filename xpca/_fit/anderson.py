"""Anderson's acceleration of a fixed-point iteration."""

from collections import deque

import numpy as np

DEPTH = 8
# Far from the fixed point the map isn't nearly linear, and a mix can overshoot.
_SETBACK = 1.5
_DEPENDENT = 1e-10


class Anderson:
    """Mixes the last few results so that their steps cancel as far as they can."""

    def __init__(self) -> None:
        self._results: deque[np.ndarray] = deque(maxlen=DEPTH)
        self._steps: deque[np.ndarray] = deque(maxlen=DEPTH)

    def next_point(self, point: np.ndarray, result: np.ndarray) -> np.ndarray:
        """Where to go, now that the map has taken `point` to `result`."""
        step = result - point
        if self._steps and np.linalg.norm(step) > _SETBACK * np.linalg.norm(self._steps[-1]):
            self._results.clear()
            self._steps.clear()
        self._results.append(result)
        self._steps.append(step)
        changes = np.diff(self._steps, axis=0)
        mix = np.linalg.lstsq(changes.T, step, rcond=_DEPENDENT)[0]
        return result - mix @ np.diff(self._results, axis=0)
