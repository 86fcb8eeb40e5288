"""LIBERO's simulator for one task, less the work that changes no state and no pixel."""

import atexit
import os
from collections.abc import Callable, Mapping

import mujoco
import numpy as np
from libero.libero.envs import OffScreenRenderEnv
from robosuite.utils.errors import RandomizationError

from vla_robust.envs.graphics import EGL_DEVICE, egl_device
from vla_robust.envs.libero.arm import Arm
from vla_robust.envs.libero.culling import Picture, render_culled
from vla_robust.envs.libero.installation import missing_meshes, require_meshes
from vla_robust.envs.snapshots import Snapshot

RESET_ATTEMPTS = 20
# LIBERO adds another copy of its samplers for doors and knobs whenever it builds the scene, so its
# fixtures' places depend on how many resets came before. A new LeRobot wrapper has built the scene
# this often when its first episode's reset begins.
EARLIER_BUILDS = 2
_VELOCITIES = int(mujoco.mjtStage.mjSTAGE_VEL)
"""The last stage that `mj_forwardSkip` leaves as it is."""
UNRENDERED = np.zeros((1, 1, 3), np.uint8)
OBSERVED = (
    "agentview_image",
    "robot0_eye_in_hand_image",
    "robot0_eef_pos",
    "robot0_eef_quat",
    "robot0_gripper_qpos",
)
"""The observables that make the frames and the state."""


class Simulator(OffScreenRenderEnv):
    """Every reset equals the first reset of a new LeRobot wrapper, but the model is compiled only once.

    Args:
        capture: called with a camera's name whenever robosuite samples that camera, which is part-way
            through a control step. It returns `render(camera)`, or `UNRENDERED` to skip the work.
        watch: called after each physics step.
    """

    def __init__(
        self, bddl_file: str, image_size: int, capture: Callable[[str], np.ndarray], watch: Callable[[], None]
    ) -> None:
        require_meshes()
        try:
            # Without a choice, robosuite would read CUDA_VISIBLE_DEVICES as an index of EGL's.
            with egl_device(os.environ.get(EGL_DEVICE, "0")):
                super().__init__(
                    bddl_file_name=bddl_file,
                    camera_heights=image_size,
                    camera_widths=image_size,
                    ignore_done=True,  # Otherwise robosuite refuses to go on after 1,000 steps.
                )
        except (FileNotFoundError, ValueError) as error:
            if isinstance(error, FileNotFoundError) or "file" in str(error):
                raise missing_meshes(error) from error
            raise
        self.model: mujoco.MjModel = self.sim.model._model
        self.data: mujoco.MjData = self.sim.data._data
        self._image_size = image_size
        self._context = self.sim._render_context_offscreen
        self._samplers = list(self.env.object_property_initializers)
        self._site_colours = self.model.site_rgba.copy()
        for name, observable in self.env._observables.items():
            if name not in OBSERVED:
                observable.set_enabled(False)
        self.sim.render = lambda camera_name, **_: capture(camera_name)
        self._watch = watch
        self._observables = [each for each in self.env._observables.values() if each.is_enabled()]
        self._substeps = int(self.env.control_timestep / self.env.model_timestep)
        self.env._destroy_sim = lambda: None
        self.env._initialize_sim = self._rewind
        # This also keeps the garbage collector from freeing our textures inside somebody else's context.
        atexit.register(self.close)

    def reset(self) -> None:
        """Place the objects. LIBERO's own version retries for ever, whatever the exception."""
        for _ in range(RESET_ATTEMPTS):
            self.env.object_property_initializers = self._samplers * EARLIER_BUILDS
            try:
                self.env.reset()
            except RandomizationError:
                continue
            self._arm = Arm(self.model, self.data, self.env.robots[0])
            self._pictures: dict[str, Picture] = {}
            return
        raise RuntimeError(f"LIBERO found no place for its objects in {RESET_ATTEMPTS} attempts.")

    def step(self, action: np.ndarray) -> Mapping[str, np.ndarray]:
        """One control step, and robosuite's observations of it.

        robosuite runs three whole forward passes for each physics step, all from the same positions and
        velocities. Only the solver need run again, since each run starts from the result of the last.
        """
        scene, model, data, began = self.env, self.model, self.data, self.data.time
        scene.timestep += 1
        for substep in range(self._substeps):
            mujoco.mj_step1(model, data)
            mujoco.mj_forwardSkip(model, data, _VELOCITIES, True)
            if substep == 0:
                scene.robots[0].control(action, policy_step=True)
            else:
                mujoco.mj_forwardSkip(model, data, _VELOCITIES, True)
                self._arm.drive(action[-1:])
            mujoco.mj_step2(model, data)
            # MuJoCo answers a diverging state by resetting it, which must not pass for a task failure.
            if data.time < began + (substep + 0.5) * scene.model_timestep:
                raise RuntimeError("LIBERO's physics diverged.")
            self._watch()
            for observable in self._observables:
                observable.update(scene.model_timestep, scene._obs_cache)
        scene.cur_time += scene.control_timestep
        scene._post_action(action)
        return scene._get_observations()

    def render(self, camera: str) -> np.ndarray:
        """The camera's frame as robosuite gives it, upside down."""
        size, index = self._image_size, self.model.camera(camera).id
        self._context.gl_ctx.make_current()  # robosuite assumes that no other context exists.

        def draw() -> np.ndarray:
            self._context.render(size, size, index)
            return self._context.read_pixels(size, size)

        drawn, last = self._context.vopt.geomgroup, self._pictures.get(camera)
        self._pictures[camera] = render_culled(self.model, self.data, index, size, drawn, draw, last)
        return self._pictures[camera].frame

    def save(self) -> Callable[[], None]:
        """A function that comes back to this step. A reset makes new robots and moves the fixtures."""
        scene, (robot,) = self.env, self.env.robots
        holders = [scene, robot, robot.controller, robot.gripper, *self._observables]
        # Not this object: a render context that outlived `close` would free the next scene's textures.
        snapshot, arm, pictures = Snapshot(self.model, self.data, holders), self._arm, dict(self._pictures)
        layout = {name: getattr(self.model, name).copy() for name in ("body_pos", "body_quat", "site_rgba")}

        def restore() -> None:
            for name, values in layout.items():
                setattr(self.model, name, values)
            snapshot.restore()
            self._arm, self._pictures = arm, dict(pictures)

        return restore

    def close(self) -> None:
        atexit.unregister(self.close)
        self._context.gl_ctx.make_current()
        del self.env._destroy_sim
        for name in ("_context", "_arm", "model", "data"):
            self.__dict__.pop(name, None)
        super().close()

    def _rewind(self) -> None:
        """Put the model and its data back as the compiler left them."""
        for fixture in self.env.fixtures:
            body, element = self.model.body(fixture.root_body), fixture.get_obj()
            body.pos = np.fromstring(element.get("pos", "0 0 0"), sep=" ")
            body.quat = np.fromstring(element.get("quat", "1 0 0 0"), sep=" ")
        self.model.site_rgba = self._site_colours  # A lit stove is a site made visible.
        self.sim.reset()
        # robosuite runs one pass for a new simulator and one for its renderer, and each warms the solver.
        self.sim.forward()
        self.sim.forward()
        self.env.initialize_time(self.env.control_freq)
