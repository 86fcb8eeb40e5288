"""Keeps a loop to the rate of the recording. LeRobot tells a policy nothing of its own rate."""

import logging
import time

import numpy as np

logger = logging.getLogger(__name__)

SLACK = 0.9
"""The shortest step, in periods. It leaves a loop at the right rate room to catch up after a replan."""
_STEPS_TO_JUDGE = 40


class Pace:
    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._times: list[float] = []
        self._last = -np.inf

    def wait(self) -> None:
        """Call it just before an action is sent. The step limits bound a speed only if steps take time."""
        time.sleep(max(0.0, self._last + SLACK / self._fps - time.perf_counter()))
        self._last = time.perf_counter()
        if len(self._times) <= _STEPS_TO_JUDGE:
            self._times.append(self._last)
            if len(self._times) > _STEPS_TO_JUDGE:
                self._judge(np.diff(self._times) * self._fps)

    def _judge(self, periods: np.ndarray) -> None:
        """Slow replans raise the mean and quick steps after them lower the median, at the right rate too."""
        if periods.mean() < (1 + SLACK) / 2 or np.median(periods) > 1.25:
            logger.error(
                "The loop runs at %.0f Hz, and the export was made for %g. Give --fps=%g, and see whether "
                "its dry run keeps up.",
                self._fps / np.median(periods),
                self._fps,
                self._fps,
            )
