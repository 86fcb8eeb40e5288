"""Keeps the frames and actions of each fault's worst moment, so that a report needs no dataset."""

import base64
from collections.abc import Iterable, Mapping
from pathlib import Path

import cv2
import numpy as np

from vla_robust.core.files import write_json
from vla_robust.core.rig import short_name
from vla_robust.data.replay import Reel, replay
from vla_robust.evaluation.offline.rows import Yardstick
from vla_robust.evaluation.offline.takes import Take
from vla_robust.faults import FaultRun
from vla_robust.records.row import OfflineRow
from vla_robust.records.runs import moment_file

LONGEST_SIDE, ENTRIES, MOST_POINTS = 320, 3, 300


class Moments:
    """For the rows of one `method`. `stored` are the rows that the run has already."""

    def __init__(self, output: Path, method: str, stored: Iterable[OfflineRow]) -> None:
        self._output, self._method = output, method
        self._largest: dict[tuple[str, str], float] = {}
        for row in stored:
            self._is_worst(row)

    def offer(
        self,
        row: OfflineRow,
        reel: Reel,
        fault: FaultRun,
        take: Take,
        yardstick: Yardstick,
        cameras: Mapping[str, str],
    ) -> None:
        """The file comes before its row, so that a stored row never lacks it."""
        if not (row["worst"] and self._is_worst(row)):
            return
        step, scale, clean = row["worst"]["step"], yardstick.scale, yardstick.clean
        recorded, faulty = reel.frames(step), next(replay(reel, fault, [step])).frames
        shifts = scale.by_entry(take.actions[step], clean.actions[step])
        measured = sorted({step, *_thinned(sorted(take.measured))})
        path = _thinned([*range(len(reel.episode))])
        moment = {
            "cameras": {
                short_name(key): {"recorded": _jpeg(recorded[name]), "faulty": _jpeg(faulty[name])}
                for name, key in cameras.items()
            },
            "path_steps": path,
            "steps": measured,
            "executed_steps": take.controller.executed_steps,
            "entries": [
                {
                    "name": scale.names[index],
                    "recorded": _short(reel.episode.actions[path, index]),
                    "clean": _short(clean.actions[each][:, index].mean() for each in measured),
                    "faulty": _short(take.actions[each][:, index].mean() for each in measured),
                }
                for index in np.argsort(-shifts, kind="stable")[:ENTRIES]
            ],
        }
        file = moment_file(self._output, row)
        file.parent.mkdir(exist_ok=True)
        write_json(file, moment)

    def _is_worst(self, row: OfflineRow) -> bool:
        cell, shift = (row["policy"], row["fault"]), row["worst"]["action_shift"] if row["worst"] else 0
        if row["method"] != self._method or not row["fault_began"] or shift <= self._largest.get(cell, 0):
            return False
        self._largest[cell] = shift
        return True


def _thinned(steps: list[int]) -> list[int]:
    return steps[:: 1 + len(steps) // MOST_POINTS]


def _short(values: Iterable[float]) -> list[float]:
    return [float(f"{value:.4g}") for value in values]


def _jpeg(frame: np.ndarray) -> str:
    if (share := LONGEST_SIDE / max(frame.shape)) < 1:
        size = [max(1, round(share * side)) for side in frame.shape[1::-1]]
        frame = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
    encoded = cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 88])[1]
    return base64.b64encode(encoded.tobytes()).decode()
