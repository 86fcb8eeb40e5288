"""LIBERO behind the `Env` interface. `LiberoConfig.build` makes one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from vla_robust.core.observation import SCENE, WRIST, Observation
from vla_robust.core.scene import NO_SHIFT, SceneShift
from vla_robust.core.seeding import keyed_rng, keyed_seed
from vla_robust.envs.base import Env, EnvSpec, Expert, Task
from vla_robust.envs.libero.expert import PickAndPlace
from vla_robust.envs.libero.goal import Goal
from vla_robust.envs.libero.installation import load_initial_states, task_file
from vla_robust.envs.libero.settling import SettlingProbe
from vla_robust.envs.libero.simulator import UNRENDERED, Simulator
from vla_robust.envs.readings import Anatomy, Probe
from vla_robust.envs.shifts import Stage
from vla_robust.errors import InputError, check_choice

CAMERAS = {SCENE: "agentview", WRIST: "robot0_eye_in_hand"}
NAME_OF = {camera: name for name, camera in CAMERAS.items()}
ARM_JOINTS = tuple(f"robot0_joint{number}" for number in range(1, 8))
RATED_SPEEDS = (2.175,) * 4 + (2.61,) * 3  # rad/s, from Franka's joint limits for the Panda
SETTLE_STEPS = 10  # LeRobot's number
JOINT_SPREAD = 0.02  # rad: the arm's pose has this deviation in the official initial states
IDLE = np.array([0, 0, 0, 0, 0, 0, -1])
NUMPY_SEEDS = 2**32


@contextmanager
def numpy_rng_kept() -> Iterator[None]:
    """LIBERO seeds NumPy's global generator and draws from it."""
    state = np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002


@dataclass
class Episode:
    task: Task
    simulator: Simulator
    goal: Goal
    stage: Stage
    probe: Probe


class Libero(Env):
    def __init__(self, spec: EnvSpec) -> None:
        self.spec = spec
        self._tasks = {task.name: task for task in spec.tasks}
        self._built: tuple[str, Simulator] | None = None  # One at a time, since each holds a gigabyte.
        self._episode: Episode | None = None
        self._view: tuple[Simulator, Stage, SceneShift] | None = None

    def reset(
        self, task: str, initial_state: int | None, seed: int, shift: SceneShift = NO_SHIFT
    ) -> Observation:
        check_choice(f"{self.spec.name} task", task, self._tasks)
        count = self._tasks[task].initial_states or 0
        if initial_state is not None and not 0 <= initial_state < count:
            raise InputError(
                f"{task} has {count} initial states, from 0 to {count - 1}, so there is no state "
                f"{initial_state}. Ask for at most {count} episodes of each task."
            )
        self._episode = None
        with numpy_rng_kept():
            simulator = self._simulator(task)
            self._place(simulator, task, initial_state, seed)
        scene, model, data = simulator.env, simulator.model, simulator.data
        anatomy = Anatomy(
            robot="robot0_base",
            palm="robot0_right_hand",
            fingers=("gripper0_leftfinger", "gripper0_rightfinger"),
            joints=ARM_JOINTS,
            rated_speeds=RATED_SPEEDS,
            objects={name: thing.root_body for name, thing in scene.objects_dict.items()},
        )
        stage = Stage(model, data, anatomy, CAMERAS)
        for _ in range(SETTLE_STEPS - 1):
            simulator.step(IDLE)
        raw = self._advance(simulator, stage, IDLE, shift)
        goal = Goal(scene)
        probe = SettlingProbe(model, data, anatomy, goal.named, goal.placed)
        self._episode = Episode(self._tasks[task], simulator, goal, stage, probe)
        return self._observe(raw, rendered=True)

    def step(self, action: np.ndarray, render: bool = True, shift: SceneShift = NO_SHIFT) -> Observation:
        action, size = np.asarray(action), len(self.spec.action_names)
        if action.shape != (size,) or not np.isfinite(action).all():
            raise InputError(f"LIBERO takes {size} finite numbers as an action, but got {action}.")
        episode = self._running
        episode.probe.begin_step()
        raw = self._advance(episode.simulator, episode.stage, action, shift if render else None)
        return self._observe(raw, render)

    @property
    def success(self) -> bool:
        return bool(self._running.simulator.check_success())

    @property
    def progress(self) -> float:  # type: ignore[override]
        return self._running.goal.progress()

    @property
    def probe(self) -> Probe:  # type: ignore[override]
        return self._running.probe

    def expert(self) -> Expert:
        if self.spec.name != "libero_object":
            raise InputError(
                f"{self.spec.name} has no scripted expert. Use the suite libero_object, "
                "or train on recorded demonstrations."
            )
        episode = self._running
        ((_, item, region),) = episode.goal.predicates
        return PickAndPlace(episode.stage, episode.probe, item, region)

    def save(self) -> tuple[Episode, Callable[[], None]]:
        return self._running, self._running.simulator.save()

    def restore(self, saved: tuple[Episode, Callable[[], None]]) -> None:
        self._episode, restore = saved
        restore()

    def close(self) -> None:
        built, self._episode, self._built = self._built, None, None
        if built:
            built[1].close()

    @property
    def _running(self) -> Episode:
        if self._episode is None:
            raise RuntimeError("No episode is running: call reset first.")
        return self._episode

    def _simulator(self, task: str) -> Simulator:
        if self._built is None or self._built[0] != task:
            self.close()
            file, size = str(task_file(self.spec.name, task)), self.spec.frame_shapes[SCENE][0]
            self._built = task, Simulator(file, size, self._capture, self._watch)
        return self._built[1]

    def _place(self, simulator: Simulator, task: str, initial_state: int | None, seed: int) -> None:
        numbered = initial_state is not None
        simulator.seed((int(seed) if numbered else keyed_seed("libero placement", seed)) % NUMPY_SEEDS)
        simulator.reset()
        if numbered:
            simulator.set_init_state(load_initial_states(self.spec.name, task)[initial_state])
            return
        # LIBERO's own draw leaves the arm in one pose, and in some scenes nearly all of the objects too.
        offsets = keyed_rng("libero arm", seed).normal(0, JOINT_SPREAD, len(ARM_JOINTS))
        for joint, offset in zip(ARM_JOINTS, offsets, strict=True):
            simulator.data.joint(joint).qpos += offset
        simulator.set_init_state(simulator.get_sim_state())

    def _advance(
        self, simulator: Simulator, stage: Stage, action: np.ndarray, shift: SceneShift | None
    ) -> Any:
        """One step, with the cameras rendered unless `shift` is None."""
        self._view = None if shift is None else (simulator, stage, shift)
        try:
            return simulator.step(action)
        finally:
            self._view = None

    def _capture(self, camera: str) -> np.ndarray:
        if self._view is None:
            return UNRENDERED
        simulator, stage, shift = self._view
        with stage.shifted(shift, NAME_OF[camera]):
            return simulator.render(camera)

    def _watch(self) -> None:
        if self._episode is not None:
            self._episode.probe.watch()

    def _observe(self, raw: Any, rendered: bool) -> Observation:
        # The only place where frames are turned upright, by LeRobot's half turn.
        frames = {name: raw[f"{CAMERAS[name]}_image"][::-1, ::-1].copy() for name in CAMERAS if rendered}
        parts = raw["robot0_eef_pos"], _axis_angle(raw["robot0_eef_quat"]), raw["robot0_gripper_qpos"]
        return Observation(np.concatenate(parts).astype(np.float32), frames, self._running.task.instruction)


def _axis_angle(quaternion: np.ndarray) -> np.ndarray:
    """From x, y, z, w. In single precision and for angles up to 2π, as public checkpoints saw it."""
    axis, cosine = quaternion[:3].astype(np.float32), np.float32(quaternion[3]).clip(-1, 1)
    sine = np.sqrt(1 - cosine * cosine)
    return axis * (2 * np.arccos(cosine) / sine if sine > 1e-10 else np.float32(0))
