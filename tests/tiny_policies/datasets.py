"""A tiny LeRobot dataset, and the names that the tiny policies share with it."""

from pathlib import Path

import numpy as np

CAMERAS = ("observation.images.image", "observation.images.image2")
INSTRUCTIONS = ("pick up the red cube", "push the cube")


def tiny_dataset(
    folder,
    *,
    video=False,
    cameras=CAMERAS,
    lengths=(12, 9, 11),
    size=64,
    state_dim=8,
    action_dim=7,
    action_names=None,
    seed=0,
):
    """A LeRobot v3 dataset, shaped like LIBERO's by default. A bright square's place sets the action."""
    from lerobot.configs import RGBEncoderConfig
    from lerobot.datasets import LeRobotDataset

    frame = {"dtype": "video" if video else "image", "shape": (size, size, 3)}
    features = {key: {**frame, "names": ["height", "width", "channels"]} for key in cameras}
    features["observation.state"] = {"dtype": "float32", "shape": (state_dim,), "names": None}
    features["action"] = {"dtype": "float32", "shape": (action_dim,), "names": action_names}
    encoder = {"rgb_encoder": RGBEncoderConfig(vcodec="h264"), "video_backend": "pyav"} if video else {}
    dataset = LeRobotDataset.create("local/tiny", 10, features, root=folder, use_videos=video, **encoder)
    rng = np.random.default_rng(seed)
    for episode, length in enumerate(lengths):
        for _ in range(length):
            row, column = rng.integers(size - 8, size=2)
            images = {key: rng.integers(20, 80, (size, size, 3), dtype=np.uint8) for key in cameras}
            for channel, image in enumerate(images.values()):
                image[row : row + 8, column : column + 8, channel % 3] = 255
            action = np.resize([row / size, column / size], action_dim) + rng.normal(0, 0.01, action_dim)
            state = rng.normal(1, 2, state_dim)
            dataset.add_frame(
                {
                    **images,
                    "observation.state": state.astype(np.float32),
                    "action": action.astype(np.float32),
                    "task": INSTRUCTIONS[episode % len(INSTRUCTIONS)],
                }
            )
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return Path(folder)
