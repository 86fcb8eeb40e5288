"""What `align` found, and the files that show it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from vla_robust.cameras.alignment import Tracker
from vla_robust.cameras.alignment.overlay import headed, overlay, panels, save_picture
from vla_robust.cameras.alignment.reference import spread
from vla_robust.cameras.alignment.warps import carry, in_pixels, resized, resized_to
from vla_robust.core.files import write_json
from vla_robust.errors import InputError

FORMAT = 1
OVERLAY, FINDINGS = "overlay.png", "align.json"
_MOST_ROWS, _SIDE = 24, 384


@dataclass(frozen=True)
class Finding:
    """Attributes:
    episodes: those that it is about, if a dataset was checked.
    pixels: how far the middle of the view has moved. None if that is not known, as is `homography` then.
    homography: from a pixel of the recording to the same point of the scene now.
    """

    camera: str
    episodes: list[int]
    in_place: bool
    pixels: float | None
    directions: list[str]
    homography: list[list[float]] | None
    message: str


@dataclass(frozen=True)
class Sighting:
    """A finding, with the recorded view and the frame that it compares."""

    finding: Finding
    recorded: np.ndarray
    frame: np.ndarray
    warp: np.ndarray

    @classmethod
    def of(
        cls, camera: str, tracker: Tracker, frame: np.ndarray, shape: tuple[int, ...], tolerance: float
    ) -> Self:
        """After `tracker` has seen the frame. `shape` is that of the recording's frames."""
        placement = tracker.placement
        known = tracker.judged and not placement.lost
        in_place = known and placement.distance <= tolerance
        unclear = "cannot be judged: its picture is much more blurred, dark or noisy than the recording"
        finding = Finding(
            camera,
            [],
            in_place,
            placement.distance * max(shape[:2]) if known else None,
            placement.directions() if known and not in_place else [],
            in_pixels(placement.warp, shape).tolist() if known else None,
            f"The {camera} camera {placement.describe(shape, tolerance) if tracker.judged else unclear}.",
        )
        return cls(finding, placement.view.frame, frame, placement.warp if known else np.eye(3))

    def draw(self) -> np.ndarray:
        """Arrows lead from where things are in the frame to where they belong."""
        recorded, frame = resized(self.recorded, _SIDE), resized(self.frame, _SIDE)
        both = overlay(recorded, frame).copy()
        goals = np.array([(x, y) for x in (0.25, 0.5, 0.75) for y in (0.25, 0.5, 0.75)]) * both.shape[1::-1]
        starts = carry(in_pixels(self.warp, both.shape), goals)
        for start, goal in zip(starts.round().astype(int), goals.round().astype(int), strict=True):
            if not self.finding.in_place and (start != goal).any():
                cv2.arrowedLine(both, start, goal, (255, 220, 0), 2, cv2.LINE_AA, tipLength=0.25)
        row = panels({"recording": recorded, "now": frame, "overlaid: grey where they agree": both})
        return headed(self.finding.message, "darkgreen" if self.finding.in_place else "darkred", row)


@dataclass(frozen=True)
class Alignment:
    findings: list[Finding]
    overlay: Path

    @property
    def in_place(self) -> bool:
        return all(finding.in_place for finding in self.findings)


def write_findings(sightings: Sequence[Sighting], output: Path) -> Alignment:
    rows = [sightings[index].draw() for index in spread(len(sightings), _MOST_ROWS)]
    result = Alignment([each.finding for each in sightings], save_picture(rows, output / OVERLAY))
    content: dict[str, Any] = {"format": FORMAT, "in_place": result.in_place}
    write_json(output / FINDINGS, content | {"findings": [*map(asdict, result.findings)]})
    return result


def check_proportions(given: tuple[int, ...], shape: tuple[int, ...], what: str) -> None:
    if abs(given[0] * shape[1] / (given[1] * shape[0]) - 1) > 0.02:
        raise InputError(
            f"{what} is {given[1]} × {given[0]}, and the recording's are {shape[1]} × {shape[0]}. Other "
            "proportions show another part of the scene: use the recording's size and rotation."
        )


def fitted(frame: np.ndarray, shape: tuple[int, ...], what: str) -> np.ndarray:
    """At the size of the recording's frames."""
    check_proportions(frame.shape, shape, what)
    return resized_to(frame, shape)
