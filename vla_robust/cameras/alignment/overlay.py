"""Each camera's view before and after a change, side by side and overlaid."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from vla_robust.core.atomic import atomic_file
from vla_robust.core.observation import Frames

_PANEL_WIDTH = 384
_CAPTION_HEIGHT = 24


def overlay(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Grey where two RGB frames agree, magenta where the source is brighter, green where the target is."""
    before = Image.fromarray(source).convert("L")
    after = Image.fromarray(target).convert("L").resize(before.size)
    return np.asarray(Image.merge("RGB", (before, after, before)))


def draw_views(pairs: Mapping[str, Sequence[Frames]], file: Path) -> Path:
    """A row for each camera of each labelled pair of source and target frames."""
    rows = [
        {
            f"{camera} camera, {label}: source": before,
            "target": target[camera],
            "overlaid: grey where they agree": overlay(before, target[camera]),
        }
        for label, (source, target) in pairs.items()
        for camera, before in source.items()
    ]
    return save_picture([*map(panels, rows)], file)


def panels(pictures: Mapping[str, np.ndarray]) -> np.ndarray:
    """Side by side under their captions, in the first one's proportions."""
    height, width = next(iter(pictures.values())).shape[:2]
    return np.hstack(
        [_panel(each, caption, round(_PANEL_WIDTH * height / width)) for caption, each in pictures.items()]
    )


def headed(heading: str, colour: str, row: np.ndarray) -> np.ndarray:
    banner = Image.new("RGB", (row.shape[1], 36), colour)
    ImageDraw.Draw(banner).text((6, 7), heading, fill="white", font_size=18)
    return np.vstack([np.asarray(banner), row])


def save_picture(rows: Sequence[np.ndarray], file: Path) -> Path:
    with atomic_file(file) as draft:
        Image.fromarray(np.vstack(rows)).save(draft, "png", compress_level=1)
    return file


def _panel(frame: np.ndarray, caption: str, height: int) -> np.ndarray:
    panel = Image.new("RGB", (_PANEL_WIDTH + 4, height + _CAPTION_HEIGHT), "white")
    panel.paste(Image.fromarray(frame).resize((_PANEL_WIDTH, height)), (2, _CAPTION_HEIGHT))
    ImageDraw.Draw(panel).text((4, 4), caption, fill="black", font_size=14)
    return np.asarray(panel)
