"""`restore`: a small network undoes a camera's fault before the policy sees the frame."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from vla_robust.cameras.restoration.blank import is_blank
from vla_robust.cameras.restoration.learning import learn_restorer
from vla_robust.cameras.restoration.network import LONGEST_SIDE, RestorerNetwork, as_batch
from vla_robust.cameras.restoration.restorer import shrunk
from vla_robust.cameras.restoration.settings import RestoreSettings
from vla_robust.control import Controller, Method, Replan, Statistic
from vla_robust.core.observation import Observation
from vla_robust.errors import InputError
from vla_robust.policies import Policy, PolicyInfo
from vla_robust.policies.capabilities import require

MOST_BYTES = 2**30
"""Beyond this, a calibration keeps every second of its frames."""
WEIGHTS, THRESHOLD = "network.", "threshold."


class Restorer(Statistic):
    """The network's weights and each camera's threshold. It is trained when the last episode has ended."""

    name = "restorer"
    tasks = None

    def __init__(self, settings: RestoreSettings | None = None, seed: int = 0) -> None:
        self._settings, self._seed = settings or RestoreSettings(), seed
        self._episodes: list[list[dict[str, np.ndarray]]] = []
        self._stride = 1

    def check_policy(self, policy: Policy | PolicyInfo, executed_steps: int) -> None:
        if self._settings.feature_weight:
            require(
                policy, ["vision_blocks"], "restore.feature_weight", "Leave it out to match pixels alone."
            )

    def on_replan(self, controller: Controller, replan: Replan) -> None:
        self._policy = controller.policy
        if replan.index == 0:
            self._episodes.append([])
        if replan.index % self._stride == 0:
            frames = {name: replan.observation.frames[name] for name in controller.policy.cameras}
            self._episodes[-1].append(frames)
            size = sum(frame.nbytes for frame in frames.values())
            if size * sum(len(episode) - 1 for episode in self._episodes) > MOST_BYTES:
                self._episodes, self._stride = [each[::2] for each in self._episodes], 2 * self._stride

    def result(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        if len(self._episodes) < 2:
            raise InputError(
                f"restore needs two or more episodes, one of them to set its thresholds, and got "
                f"{len(self._episodes)}. Calibrate on more."
            )
        policy, device = self._policy, self._policy.device
        episodes = {
            name: [torch.from_numpy(np.stack([step.pop(name) for step in each])) for each in self._episodes]
            for name in policy.cameras
        }

        def features(name: str, frames: Tensor) -> Tensor:
            return policy.vision_blocks({name: frames})[name][-1]

        autocast = torch.is_autocast_enabled(device.type)
        with torch.autocast(device.type, enabled=False):
            learned = learn_restorer(
                episodes,
                self._settings,
                device,
                seed=self._seed,
                autocast=autocast,
                features=features if self._settings.feature_weight else None,
                tick=self.tick,
            )
        tensors = {WEIGHTS + name: weight for name, weight in learned.weights.items()}
        tensors |= {THRESHOLD + name: torch.tensor(each) for name, each in learned.thresholds.items()}
        return tensors, learned.figures | {"thresholds": learned.thresholds}


class Restore(Method):
    """Judges each camera's frame, and restores it if it is faulty. Any other frame is passed on untouched.

    It keeps nothing from one frame to the next. It traces `restore_<camera>_score`, the log odds of a fault
    beyond the camera's threshold, and `restore_<camera>_alarm`.
    """

    batchable = True

    def needs_statistics(self) -> tuple[type[Statistic], ...]:
        return (Restorer,)

    def on_episode_start(self, controller: Controller) -> None:
        calibration = controller.calibration
        assert calibration
        # A small frame takes a CPU less time than a GPU needs to launch the kernels and answer.
        small = all(max(shape) <= LONGEST_SIDE for shape in calibration.origin.frame_shapes.values())
        device, stored = "cpu" if small else controller.policy.device, calibration[Restorer]
        if (key := f"{Restorer.name} on {device}") not in calibration.built:
            thresholds = {name: float(each) for name, each in _under(THRESHOLD, stored).items()}
            calibration.built[key] = RestorerNetwork.of(_under(WEIGHTS, stored)).to(device), thresholds
        self._network, self._thresholds = calibration.built[key]

    def on_observation(self, controller: Controller, observation: Observation) -> Observation:
        # A fault may begin or end within a policy's history, so each step is judged. The last is traced.
        *earlier, now = (self._restored(controller, step) for step in (*observation.earlier, observation))
        return replace(now, earlier=tuple(earlier))

    def on_episode_end(self, controller: Controller) -> None:
        vars(self).pop("_network", None)

    def _restored(self, controller: Controller, step: Observation) -> Observation:
        frames = dict(step.frames)
        for name, threshold in self._thresholds.items():
            frames[name], score = restore_frame(self._network, frames[name], threshold)
            alarm = frames[name] is not step.frames[name]
            controller.trace |= {f"restore_{name}_score": score, f"restore_{name}_alarm": alarm}
        return replace(step, frames=frames)


@torch.no_grad()
def restore_frame(network: RestorerNetwork, frame: np.ndarray, threshold: float) -> tuple[np.ndarray, float]:
    """The frame to show, which is `frame` itself unless the score is above 0, and that score.

    A blank frame is left alone, since all that could be drawn on it would be invented.
    """
    device = network.judge.weight.device
    with torch.autocast(device.type, enabled=False):  # The thresholds were set in fp32.
        reading = network.read(as_batch(torch.from_numpy(frame[None].copy()).to(device)))
        score = float(reading.score) - threshold
        if not score > 0 or is_blank(shrunk(frame)):
            return frame, score
        restored = network.restore(reading).mul(255).round().clamp(0, 255).byte()
    return rearrange(restored, "1 c h w -> h w c").contiguous().cpu().numpy(), score


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): each for key, each in tensors.items() if key.startswith(prefix)}
