"""The tabletop's objects, tasks and starting layouts."""

from typing import NamedTuple

import numpy as np

CUBE_HALF = 0.018
PAD_HALF = (0.05, 0.05, 0.002)
CUBES = {"red": "0.85 0.1 0.1", "green": "0.1 0.7 0.15", "blue": "0.1 0.2 0.9"}
DISTRACTORS = {"yellow": "0.95 0.85 0.1", "purple": "0.6 0.15 0.7"}
DISTRACTOR_HALF = (0.013, 0.013, 0.026)
PADS = {"tray": "0.97 0.97 0.97", "mat": "0.12 0.12 0.14"}
OBJECTS = (*CUBES, *DISTRACTORS)
CLEARANCE = 0.075
"""Between the centres of objects: room for the open fingers."""


class Move(NamedTuple):
    cube: str
    onto: str


TASKS: dict[str, tuple[str, tuple[Move, ...]]] = {
    "red_on_tray": ("put the red cube on the tray", (Move("red", "tray"),)),
    "green_on_mat": ("put the green cube on the mat", (Move("green", "mat"),)),
    "blue_on_tray": ("put the blue cube on the tray", (Move("blue", "tray"),)),
    "stack_green_on_red": ("stack the green cube on the red cube", (Move("green", "red"),)),
    "blue_and_red": (
        "put the blue cube on the mat and the red cube on the tray",
        (Move("blue", "mat"), Move("red", "tray")),
    ),
}


def draw_layout(rng: np.random.Generator) -> dict[str, tuple[float, ...]]:
    """The x, y and yaw of each object and pad. Every task draws alike, so only its words tell it apart."""
    places: list[np.ndarray] = []
    while len(places) < len(OBJECTS):
        place = rng.uniform((-0.11, -0.085), (0.11, 0.085))
        if all(np.linalg.norm(place - other) >= CLEARANCE for other in places):
            places.append(place)
        elif rng.random() < 0.02:  # The first few can leave no room for the rest.
            places.clear()
    layout = {
        name: (*places[index], rng.uniform(-0.25, 0.25))
        for name, index in zip(OBJECTS, rng.permutation(len(OBJECTS)), strict=True)
    }
    for name, side in zip(PADS, rng.permutation([-1, 1]), strict=True):
        layout[name] = (rng.uniform(-0.07, 0.07), side * rng.uniform(0.165, 0.19), 0.0)
    return layout
