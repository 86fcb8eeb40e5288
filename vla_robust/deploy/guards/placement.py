"""Decides at every replan whether the fixed cameras are where the policy expects them."""

import logging
from collections.abc import Mapping, Sequence

from vla_robust.callbacks import Realign
from vla_robust.cameras.alignment import Placement, Reference, Tracker
from vla_robust.cameras.alignment.placement import TOLERANCE
from vla_robust.cameras.alignment.warps import distance, in_view
from vla_robust.control import Method
from vla_robust.core.observation import Frames
from vla_robust.errors import InputError

logger = logging.getLogger(__name__)

_MOST_VIEWS = 4
"""A camera with more views in the recording never had one place, so a move is only reported."""
_LEAST_IN_SIGHT = 2 / 3
"""Of the recorded view. A warp fills in the rest, where the policy is blind."""
_ADVICE = "`python -m vla_robust.align` helps you to put it back."


class PlacementWatch:
    """Reads the placements of `realign`, and tracks the other fixed cameras itself. It reports every move.

    Without `realign`, a view that fits nothing is only reported, since a newly laid table looks the same.

    Args:
        references: what the recording showed of each fixed camera.
        limit: the largest move that may go uncorrected, as a share of the frame. None allows any.
    """

    def __init__(
        self, references: Mapping[str, Reference], methods: Sequence[Method], limit: float | None
    ) -> None:
        self._realign = next((method for method in methods if isinstance(method, Realign)), None)
        self._own = {name: Tracker(each) for name, each in references.items()}
        self._warping: dict[str, Tracker] = {}
        self._limit = limit
        self._last: dict[str, Placement] = {}
        self.realigned: list[str] = []
        """The cameras that `realign` matched in a new place at the last replan."""

    def start_episode(self) -> None:
        """Call it after the methods' reset. A camera that was out of place before that still is."""
        if self._realign:
            for tracker in self._warping.values():
                tracker.interrupt()
            self._realign.trackers.update(self._warping)
            self._warping = self._realign.trackers
            self._own = {name: each for name, each in self._own.items() if name not in self._warping}

    def check_start(self, frames: Frames) -> None:
        placements = {name: tracker.update(frames[name]) for name, tracker in self._own.items()}
        if moves := [
            f"The {name} camera {placement.describe(frames[name].shape)}."
            for name, placement in placements.items()
            if self._cause(name, placement)
        ]:
            raise InputError(
                f"{' '.join(moves)} {_ADVICE} If it cannot go back, export with methods=realign, or with "
                "max_camera_move=null to run as it is."
            )

    def problem(self, frames: Frames) -> str | None:
        """Why the arm must not move. Call it after the methods have seen these frames."""
        for name, tracker in self._own.items():
            tracker.update(frames[name])
        causes, self.realigned = [], []
        for name, tracker in (self._own | self._warping).items():
            now, last = tracker.placement, self._last.get(name)
            self._report(name, tracker, frames[name].shape)
            if cause := self._cause(name, now):
                causes.append(f"the {name} camera {cause}")
            # A warp that only goes on says little: it also does when a hand covers most of the lens.
            elif name in self._warping and last and distance(now.warp, now.view.shape, last.warp) > TOLERANCE:
                self.realigned.append(name)
            self._last[name] = now
        return " and ".join(causes) or None

    def _report(self, name: str, tracker: Tracker, shape: tuple[int, ...]) -> None:
        """As errors, since LeRobot's interactive mode shows nothing less."""
        now, last = tracker.placement, self._last.get(name)
        if not (last or tracker.judged):
            logger.error("The %s camera is too blurred, dark or noisy to tell whether it has moved.", name)
        elif (now.moved or now.lost) and not (last and (last.moved, last.basis) == (now.moved, now.basis)):
            logger.error("The %s camera %s. %s", name, now.describe(shape), _ADVICE)

    def _cause(self, name: str, placement: Placement) -> str | None:
        if name in self._own:
            had_a_place = len(self._own[name].reference.views) <= _MOST_VIEWS
            return "has moved" if self._limit and placement.distance > self._limit and had_a_place else None
        if placement.basis != "matched":
            return "is out of place, and no warp is sure"
        if placement.moved and in_view(placement.warp, placement.view.shape).mean() < _LEAST_IN_SIGHT:
            return "has lost sight of too much of its recorded view"
        return None
