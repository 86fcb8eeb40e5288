"""`doctor`'s checks of a given policy, dataset and environment. They are those of `fit` and `evaluate`."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from vla_robust.errors import InputError, some
from vla_robust.workflows.doctor.machine_checks import OK, WARN, Finding
from vla_robust.workflows.settings import DoctorConfig

if TYPE_CHECKING:
    from vla_robust.policies import Policy


class PolicyChecks:
    """Without a policy that loads, the dataset and the environment are checked on their own."""

    def __init__(self, config: DoctorConfig) -> None:
        self.config = config
        self.policy: Policy | None = None

    def load(self) -> Finding:
        from vla_robust.core.rig import short_name
        from vla_robust.core.weight_files import all_finite
        from vla_robust.policies import load_policy

        policy = load_policy(self.config.policy, cameras=self.config.cameras)
        if broken := [name for name, weight in policy.lerobot.state_dict().items() if not all_finite(weight)]:
            raise InputError(f"Its weights are not finite, in {some(broken)}. Use an earlier checkpoint.")
        self.policy = policy
        cameras = ", ".join(f"{camera}={short_name(key)}" for camera, key in policy.cameras.items())
        return Finding(
            OK,
            f"{self.config.policy}: {policy.family}, cameras {cameras}, {policy.state_dim} state entries, "
            f"chunks of {policy.chunk_size} × {policy.action_dim}",
        )

    def fit_dataset(self) -> Finding:
        from vla_robust.data.source import open_dataset
        from vla_robust.training import Demonstrations, TrainingSettings, check_training

        config, data = self.config, str(self.config.data)
        renames = self.policy.renames if self.policy else None
        dataset = open_dataset(data, config.data_keys, config.data_fps, renames)
        text = f"{data}: {len(dataset.episodes)} episodes, {dataset.frames} frames, {dataset.fps:g} Hz"
        if self.policy is None:
            return Finding(OK, text)
        settings = TrainingSettings(
            cameras=config.cameras, data_cameras=config.data_cameras, data_keys=config.data_keys
        )
        cameras = check_training(settings, policy=config.policy, data=data).cameras
        _try_frames(self.policy, {camera: dataset.frame_shape(key)[:2] for camera, key in cameras.items()})
        with warnings.catch_warnings(record=True) as doubts:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", category=UserWarning)
            Demonstrations(dataset, self.policy, cameras=cameras)
        if doubts:
            return Finding(WARN, " ".join([f"{text}.", *(str(doubt.message) for doubt in doubts)]))
        return Finding(OK, f"{text}; it fits the policy")

    def fit_environment(self) -> Finding:
        from vla_robust.control.horizon import default_steps
        from vla_robust.evaluation.plan import make_plan
        from vla_robust.evaluation.settings import EvaluationSettings

        settings = EvaluationSettings(episodes=1, executed_steps=self.config.executed_steps, device="cpu")
        run_plan = make_plan(self.config.env, ["frozen"], ["clean"], settings)
        spec = run_plan.spec
        size = spec.image_size or ", ".join(f"{w} × {h}" for h, w in spec.frame_sizes.values())
        text = f"{spec.name}: {len(spec.tasks)} tasks, {size} px, {spec.fps} Hz"
        if self.policy is None:
            return Finding(OK, text)
        steps = self.config.executed_steps or default_steps([self.policy], spec.executed_steps)
        info = replace(run_plan, executed_steps=steps).admit(self.config.policy, self.config.cameras)
        names = dict(zip(self.policy.cameras, info.cameras, strict=True))
        _try_frames(self.policy, {own: spec.frame_shapes[name][:2] for own, name in names.items()})
        return Finding(OK, f"{text}; it fits the policy")


def _try_frames(policy: "Policy", sizes: Mapping[str, tuple[int, int]]) -> None:
    """Run the preprocessor on blank frames, as some families refuse a size only there."""
    import torch

    leading = (1, policy.history) if policy.history > 1 else (1,)
    frames = {camera: torch.zeros(*leading, 3, *size) for camera, size in sizes.items()}
    policy.preprocess(frames, torch.zeros(*leading, policy.state_dim), ["wait"])
