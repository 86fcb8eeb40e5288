"""Camera alignment on real footage: `python -m benchmarks.realign FOLDER...`, one folder for each rig.

Real cameras move between episodes too. So an episode is tested against a reference made from those others
that show its view, as judged by phase correlation, which the alignment does not use. Times are CPU times.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.camera_footage import open_rig
from benchmarks.pasting import box, hand, moved
from vla_robust.cameras.alignment import Reference, Tracker
from vla_robust.cameras.alignment.reference import sampled, spread
from vla_robust.cameras.alignment.warps import carry, centred, corners
from vla_robust.core.scene import CameraMove
from vla_robust.faults import corrupt
from vla_robust.faults.bump import move_homography

FRAMES, TESTED = 12, 8
SEVERITIES = (2, 5, 8)


def relit(frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another exposure, colour and gamma, brighter on one side."""
    ramp = np.linspace(*rng.uniform(0.5, 1.3, 2), frame.shape[1])[:, None] * rng.uniform(0.7, 1.2, 3)
    return (255 * (frame / 255) ** rng.uniform(0.7, 1.4) * ramp).clip(0, 255).astype(np.uint8)


def corrupted(frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    name = rng.choice(["motion_blur", "gaussian_blur", "zoom_blur", "glass_blur", "fog", "lights_off"])
    return corrupt(frame, str(name), int(rng.integers(1, 11)), rng)


DISTURBANCES = {
    "hand": hand,
    "new object": box,
    "moved object": moved,
    "light": relit,
    "blur, fog, dark": corrupted,
}


def same_view(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether three quarters of two grey pictures are within a pixel of each other."""
    height, width = one.shape[0] // 2, one.shape[1] // 2
    window = cv2.createHanningWindow((width, height), cv2.CV_32F)
    quarters = [np.s_[top : top + height, left : left + width] for top in (0, height) for left in (0, width)]
    shifts = [cv2.phaseCorrelate(one[each].copy(), other[each].copy(), window)[0] for each in quarters]
    return sum(np.hypot(*shift) < 1 for shift in shifts) >= 3


def cameras(folder: Path) -> Iterator[tuple[str, list[np.ndarray]]]:
    episodes = defaultdict(list)
    for read in open_rig(folder).episodes:
        for name, frames in read().frames.items():
            episodes[name].append(frames[spread(len(frames), FRAMES)])
    yield from episodes.items()


def trials(
    reference: Reference, episode: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[str, float]]:
    tracker, shape = Tracker(reference), episode.shape[1:3]
    for frame in episode:
        placement = tracker.update(frame)
        yield "clean", placement.moved or placement.lost
    for name, disturb in DISTURBANCES.items():
        for before in (0, 0, 1, 1):
            tracker, step = Tracker(reference), rng.integers(1, len(episode))
            for frame in (*episode[step - before : step], disturb(episode[step], rng)):
                placement = tracker.update(frame)
            yield name, placement.moved or placement.lost
    for severity in SEVERITIES:
        for onset, light in ((0, False), (0, True), (3, False)):
            truth = move_homography(CameraMove.drawn(severity, rng), *shape)
            tracker, frames = Tracker(reference), episode[rng.integers(len(episode) - 8) :][: onset + 5]
            for step, frame in enumerate(frames):
                if step >= onset:
                    frame = cv2.warpPerspective(frame, truth, shape[::-1], borderMode=cv2.BORDER_REFLECT)
                frame, started = relit(frame, rng) if light else frame, time.process_time()
                placement = tracker.update(frame)
                placement.undo(frame)
                if step >= onset:
                    yield "later" if step > onset else "first", time.process_time() - started
                if step == onset:
                    found = placement.moved and not placement.lost
                    gaps = carry(placement.warp, corners(shape)) - carry(
                        centred(truth, shape), corners(shape)
                    )
                    yield "error", np.linalg.norm(gaps, axis=1).mean() * max(shape) / 2 if found else np.inf


def measure(episodes: list[np.ndarray]) -> list[str] | None:
    """None for a camera that does not stand still."""
    samples, rng = [sampled(each) for each in episodes], np.random.default_rng(0)
    if not Reference.learn(samples):
        return None
    greys = [np.median(each, axis=0).mean(axis=2).astype(np.float32) for each in episodes]
    mates = [
        [n for n, other in enumerate(greys) if other is not one and same_view(one, other)] for one in greys
    ]
    paired, figures = [number for number, each in enumerate(mates) if each], defaultdict(list)
    tested = [paired[index] for index in spread(len(paired), TESTED)]
    for number in tested:
        reference = Reference.learn([samples[each] for each in mates[number]])
        for name, value in trials(reference, episodes[number], rng) if reference else ():
            figures[name].append(value)
    errors, (height, width) = np.array(figures["error"]), episodes[0].shape[1:3]
    found = errors[np.isfinite(errors)]
    return [
        f"{width} × {height}",
        f"{len(tested)} of {len(episodes)}",
        f"{len(found)} of {len(errors)}",
        f"{np.median(errors):.2f} / {np.quantile(found, 0.95):.1f} / {found.max():.1f}" if len(found) else "",
        *(f"{sum(figures[name])} of {len(figures[name])}" for name in ("clean", *DISTURBANCES)),
        f"{max(figures['first'], default=0):.2f}",
        f"{1000 * np.median(figures['later']):.1f} / {1000 * np.mean(figures['later']):.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    cv2.setNumThreads(1)
    header = ["Camera", "Size", "Episodes", "Warps found", "Corner error, px: median / 95% / most"]
    header += [f"Alarms: {name}" for name in ("clean", *DISTURBANCES)]
    header += ["First estimate, s: most", "Later frames, ms: median / mean"]
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for folder in parser.parse_args().folders:
        for name, episodes in cameras(folder):
            row = measure(episodes) or ["not fixed, so left alone"]
            print(f"| {folder.name} {name.rpartition('.')[2]} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
