"""A simulator that fails on demand. Importing it loads no torch, so its processes start quickly."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from vla_robust.envs.tabletop.config import TabletopConfig


@dataclass
class Unreliable(TabletopConfig):
    """Mid-episode it meets the mishaps that are listed in a file, one each time."""

    mishaps: str = ""
    """Without its suffix: a run does not resume once a file that its settings name has changed."""

    def build(self):
        env, file = super().build(), Path(f"{self.mishaps}.txt")
        step = env.step

        def unreliable_step(env, *arguments):
            if env.data.time > 1 and (left := file.read_text().split()):
                file.write_text(" ".join(left[1:]))
                if left[0] == "crash":
                    os.kill(os.getpid(), signal.SIGKILL)
                if left[0] == "hang":
                    time.sleep(1000)
                if left[0] == "raise":
                    raise OSError("The render context was lost.")
            return step(*arguments)

        own = {"step": unreliable_step, "save": type(env).save}  # So that it is still batched.
        env.__class__ = type("UnreliableTabletop", (type(env),), own)
        return env


def unreliable(folder, mishaps, **settings):
    (folder / "mishaps.txt").write_text(mishaps)
    return Unreliable(mishaps=str(folder / "mishaps"), **settings)
