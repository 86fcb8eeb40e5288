"""CPU time of each corruption per frame, on one core: `python benchmarks/corruptions.py`."""

import argparse
import time

import cv2
import numpy as np

from vla_robust.faults import CORRUPTIONS, DEFAULT_SEVERITY, corrupt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256, help="the frame's side in pixels")
    parser.add_argument("--severity", type=int, default=DEFAULT_SEVERITY)
    parser.add_argument("--frames", type=int, default=50)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (arguments.size, arguments.size, 3), dtype=np.uint8)
    print(f"Median of {arguments.frames} frames, {arguments.size} px, severity {arguments.severity}")
    for name in CORRUPTIONS:
        seconds = []
        for _ in range(arguments.frames):
            start = time.process_time()
            corrupt(image, name, arguments.severity, rng)
            seconds.append(time.process_time() - start)
        print(f"{name:<14}{1000 * np.median(seconds):6.1f} ms")


if __name__ == "__main__":
    main()
