"""Decides at every replan whether the fixed cameras are where the policy expects them."""

import logging
from collections.abc import Mapping, Sequence

from vla_robust.callbacks import Realign
from vla_robust.cameras.alignment import Placement, Reference, Tracker
from vla_robust.control import Method
from vla_robust.core.observation import Frames
from vla_robust.errors import InputError

logger = logging.getLogger(__name__)

_MOST_VIEWS = 4
"""A camera with more views in the recording never had one place, so a move is only reported."""
_ADVICE = "`python -m vla_robust.align` helps you to put it back."


class PlacementWatch:
    """Reads the placements of `realign`, or else tracks the cameras itself. It reports every move.

    Without `realign`, a view that fits nothing is only reported, since a newly laid table looks the same.

    Args:
        references: what the recording showed of each fixed camera.
        limit: the largest move that may go uncorrected, as a share of the frame. None never stops the arm.
    """

    def __init__(
        self, references: Mapping[str, Reference], methods: Sequence[Method], limit: float | None
    ) -> None:
        self._realign = next((method for method in methods if isinstance(method, Realign)), None)
        self._trackers = {} if self._realign else {name: Tracker(each) for name, each in references.items()}
        self._limit = limit
        self._reported: dict[str, tuple[bool, str]] = {}

    def check_start(self, frames: Frames) -> None:
        if not self._realign and self.problem(frames):
            moves = [
                f"The {name} camera {placement.describe(frames[name].shape)}."
                for name, tracker in self._trackers.items()
                if self._stops(name, placement := tracker.placement)
            ]
            raise InputError(
                f"{' '.join(moves)} {_ADVICE} If it cannot go back, export with methods=realign, or with "
                "max_camera_move=null to run as it is."
            )

    def problem(self, frames: Frames) -> str | None:
        """Why the arm must not move. Call it after the methods have seen these frames."""
        placements = {name: tracker.update(frames[name]) for name, tracker in self._trackers.items()}
        placements |= (
            {name: each.placement for name, each in self._realign.trackers.items()} if self._realign else {}
        )
        for name, placement in placements.items():
            status = placement.moved or placement.lost, placement.basis
            if status[0] and status != self._reported.get(name):
                # An error, since LeRobot's interactive mode shows nothing less.
                logger.error("The %s camera %s. %s", name, placement.describe(frames[name].shape), _ADVICE)
            self._reported[name] = status
        wrong = " and the ".join(
            name for name, placement in placements.items() if self._stops(name, placement)
        )
        cause = "is out of place, and no warp is sure" if self._realign else "has moved"
        return f"the {wrong} camera {cause}" if wrong else None

    def realigned(self) -> list[str]:
        """The cameras whose last frame `realign` matched in a new place."""
        trackers = self._realign.trackers if self._realign else {}
        return [
            name
            for name, each in trackers.items()
            if each.judged and each.placement.moved and each.placement.basis == "matched"
        ]

    def _stops(self, name: str, placement: Placement) -> bool:
        if self._limit is None:
            return False
        if self._realign:
            return placement.basis != "matched"
        return placement.distance > self._limit and len(self._trackers[name].reference.views) <= _MOST_VIEWS
