"""The tabletop simulator."""

from functools import partial

import mujoco
import numpy as np

from vla_robust.core.observation import ROLES, Observation
from vla_robust.core.scene import NO_SHIFT, SceneShift
from vla_robust.core.seeding import keyed_rng
from vla_robust.envs.base import Env, Expert
from vla_robust.envs.graphics import open_renderer
from vla_robust.envs.readings import Probe
from vla_robust.envs.shifts import Stage
from vla_robust.envs.snapshots import Snapshot
from vla_robust.envs.tabletop.arms import ARMS, JOINTS
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.envs.tabletop.expert import next_motion
from vla_robust.envs.tabletop.model import FINGER_TRAVEL, SUBSTEPS, TABLE_HEIGHT, anatomy, build_model
from vla_robust.envs.tabletop.tasks import PADS, TASKS, draw_layout
from vla_robust.envs.tabletop.world import World
from vla_robust.errors import check_choice

DELTA_SCALE = 0.02
"""Metres a step, for an action of 1."""
LEASH = 0.03
"""How far a blocked arm's set point may run ahead of it, in metres."""
HOME = np.array([0.0, 0.0, 0.19])
SETTLE_STEPS = 2
RUNAWAY_SPIN, FLICKED_SPIN = 1000.0, 100.0
"""In rad/s. The integrator feeds the tumbling of an oblong object in flight, until the state overflows."""


class Tabletop(Env):
    def __init__(self, config: TabletopConfig) -> None:
        self.spec = config.describe()
        self.arm = ARMS[config.arm]
        self.model = build_model(self.arm, config.image_size, self.spec.fps)
        self.data = mujoco.MjData(self.model)
        self.world = World(self.model, self.data)
        self._spins = self.data.qvel[len(JOINTS) + 2 :].reshape(-1, 6)[:, 3:]
        self._delta = config.control == "delta"
        self._stage = Stage(self.model, self.data, anatomy(self.arm), {name: name for name in ROLES})
        self._renderer = open_renderer(self.model, config.image_size, max_geom=100)

    def reset(
        self, task: str, initial_state: int | None, seed: int, shift: SceneShift = NO_SHIFT
    ) -> Observation:
        check_choice("tabletop task", task, TASKS)
        self._instruction, self.moves = TASKS[task]
        rng = keyed_rng("tabletop", seed, task, "free" if initial_state is None else initial_state)
        mujoco.mj_resetData(self.model, self.data)
        for name, (x, y, yaw) in draw_layout(rng).items():
            position = (x, y, TABLE_HEIGHT + self.model.geom(name).size[2])
            if name in PADS:
                self.data.mocap_pos[self.model.body(name).mocapid[0]] = position
            else:
                self.data.joint(name).qpos = (*position, np.cos(yaw / 2), 0, 0, np.sin(yaw / 2))
        angles = self.arm.inverse(HOME + rng.uniform(-0.02, 0.02, 3))
        self.data.ctrl = (*angles, FINGER_TRAVEL)
        self.data.qpos[: len(JOINTS) + 2] = (*angles, FINGER_TRAVEL, FINGER_TRAVEL)
        mujoco.mj_step(self.model, self.data, SETTLE_STEPS * SUBSTEPS)
        mujoco.mj_forward(self.model, self.data)
        goals = dict(self.moves)
        self._probe = Probe(
            self.model,
            self.data,
            self._stage.anatomy,
            named={name for move in self.moves for name in move},
            at_goal=lambda name: name in goals and self.world.rests_on(name, goals[name]),
        )
        return self._observe(True, shift)

    def step(self, action: np.ndarray, render: bool = True, shift: SceneShift = NO_SHIFT) -> Observation:
        action = np.asarray(action, dtype=float)
        if action.shape != (len(self.spec.action_names),) or not np.isfinite(action).all():
            raise ValueError(
                f"An action is one finite number for each of {self.spec.action_names}, not {action}."
            )
        self.data.ctrl[-1] = 0.0 if action[-1] > 0 else FINGER_TRAVEL
        self._drive(self._angles_after(DELTA_SCALE * action[:3].clip(-1, 1)) if self._delta else action[:-1])
        return self._observe(render, shift)

    @property
    def success(self) -> bool:
        return all(map(self.world.is_done, self.moves))

    @property
    def progress(self) -> float:  # type: ignore[override]
        return float(np.mean([self.world.score(move) for move in self.moves]))

    @property
    def probe(self) -> Probe:  # type: ignore[override]
        return self._probe

    def expert(self) -> Expert:
        plan = partial(next_motion, self.world, self.moves)

        def act() -> np.ndarray:
            motion, close = plan()
            command = motion / DELTA_SCALE if self._delta else self._angles_after(motion)
            return np.array([*command, 1.0 if close else -1.0], dtype=np.float32)

        return act

    def save(self) -> Snapshot:
        return Snapshot(self.model, self.data, [self])

    def restore(self, saved: Snapshot) -> None:
        saved.restore()

    def close(self) -> None:
        self._renderer.close()

    def _angles_after(self, motion: np.ndarray) -> np.ndarray:
        grip = self.world.grip
        lead = self.arm.forward(self.data.ctrl[:-1]) + motion - grip
        return self.arm.inverse(grip + lead * LEASH / max(LEASH, float(np.linalg.norm(lead))))

    def _drive(self, angles: np.ndarray) -> None:
        """Ramp the servos toward `angles` for one control step, within the joint and speed limits."""
        set_points = self.data.ctrl[:-1]
        furthest = self.arm.top_speed / self.spec.fps
        change = (angles.clip(*self.model.jnt_range[: len(JOINTS)].T) - set_points).clip(-furthest, furthest)
        increment = change / SUBSTEPS
        self._probe.begin_step()
        for _ in range(SUBSTEPS):
            set_points += increment
            mujoco.mj_step(self.model, self.data)
            self._probe.watch()
            self._slow_runaway_spins()
        # MuJoCo answers a diverging state by silently resetting it, which must not pass for a task failure.
        if self.data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number:
            raise RuntimeError("The tabletop's physics diverged.")
        mujoco.mj_forward(self.model, self.data)

    def _slow_runaway_spins(self) -> None:
        if np.abs(self._spins).max() > RUNAWAY_SPIN:
            speeds = np.linalg.norm(self._spins, axis=1, keepdims=True)
            self._spins *= FLICKED_SPIN / np.where(speeds > RUNAWAY_SPIN, speeds, FLICKED_SPIN)

    def _observe(self, render: bool, shift: SceneShift) -> Observation:
        frames = {}
        for name in ROLES if render else ():
            with self._stage.shifted(shift, name):
                self._renderer.update_scene(self.data, camera=name)
            frames[name] = np.ascontiguousarray(self._renderer.render())
        pose = self.world.grip if self._delta else self.data.qpos[: len(JOINTS)]
        return Observation(np.array([*pose, self.world.opening], dtype=np.float32), frames, self._instruction)
