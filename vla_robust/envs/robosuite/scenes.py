"""The simulator of each of the four tasks, as `robosuite.make` builds it for robomimic."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import SubElement

import mujoco
import numpy as np
from robosuite import load_controller_config
from robosuite.environments.base import REGISTERED_ENVS

from vla_robust.envs.readings import geoms_under
from vla_robust.envs.robosuite.coarse import coarsen
from vla_robust.envs.robosuite.simulator import Simulator, on_chosen_gpu

_BOX = '<mujoco><worldbody><body><freejoint/><geom type="box" size="{} {} {}"/></body></worldbody></mujoco>'


class _SawyerRepairs:
    """MuJoCo 3 refuses the Sawyer's flat visual meshes, and lets its base jam its first joint."""

    def _load_model(self: Any) -> None:
        super()._load_model()  # type: ignore[misc]
        solid = {geom.get("mesh") for geom in self.model.root.iter("geom") if geom.get("group") != "1"}
        for mesh in self.model.asset.iter("mesh"):
            if mesh.get("name") not in solid and mesh.get("name").startswith("robot0_"):
                mesh.set("inertia", "shell")
        bodies = self.model.root.iter("body")
        owners = {geom.get("name"): body.get("name") for body in bodies for geom in body.findall("geom")}
        pair = {"body1": owners["robot0_base_col"], "body2": owners["robot0_link0_collision"]}
        SubElement(self.model.contact, "exclude", pair)


def make_scene(name: str, robot: str, gripper: str, cameras: Sequence[str], size: int) -> Any:
    kind = REGISTERED_ENVS[name]
    if robot == "Sawyer":
        kind = type(f"Sawyer{name}", (_SawyerRepairs, kind), {})
    with on_chosen_gpu():
        return kind(
            robots=robot,
            gripper_types=gripper,
            controller_configs=load_controller_config(default_controller="OSC_POSE"),
            camera_names=list(cameras),
            camera_heights=size,
            camera_widths=size,
            use_object_obs=False,
            ignore_done=True,
        )


class TaskSimulator(Simulator):
    _objects_seed: int | None = None

    def reset(self, seed: int, for_any_robot: bool = False) -> Mapping[str, np.ndarray]:
        """robosuite draws the arm's pose first, so the objects' places depend on its number of joints.

        With `for_any_robot` they do not.
        """
        self._objects_seed = seed ^ 1 << 30 if for_any_robot else None
        return super().reset(seed)

    def coarsen(self) -> None:
        drawn = self._context.vopt.geomgroup[self.model.geom_group] > 0
        coarsen(self.model, drawn & geoms_under(self.model, "robot0_base"))
        self._context.gl_ctx.make_current()
        # A new size makes robosuite load the model into OpenGL again. The buffer may have ours already.
        if self._context.con.offWidth == self._image_size:
            self._context.update_offscreen_size(1, 1)
        self._context.update_offscreen_size(self._image_size, self._image_size)

    def _rewind(self) -> None:
        super()._rewind()
        if (seed := self._objects_seed) is not None:
            (robot,) = self.scene.robots  # It is new in each episode.
            reset = robot.reset
            robot.reset = lambda **options: (reset(**options), np.random.seed(seed))  # noqa: NPY002


class LiftSimulator(TaskSimulator):
    """robosuite draws the cube's size for each episode. Compiling the cube alone saves a second."""

    def save(self) -> Callable[[], None]:
        come_back, size = super().save(), self.scene.cube.size

        def restore() -> None:
            self._resize(size)
            come_back()

        return restore

    def _rewind(self) -> None:
        self._resize(self.scene.cube.size)
        super()._rewind()

    def _resize(self, size: Sequence[float]) -> None:
        model, box = self.model, mujoco.MjModel.from_xml_string(_BOX.format(*size))
        body = model.body(self.scene.cube.root_body).id
        for name in ("body_mass", "body_inertia", "body_iquat"):
            getattr(model, name)[body] = getattr(box, name)[1]
        for name in ("geom_size", "geom_rbound", "geom_aabb"):
            getattr(model, name)[model.geom_bodyid == body] = getattr(box, name)[0]
        model.bvh_aabb[model.body_bvhadr[body] :][: model.body_bvhnum[body]] = box.bvh_aabb[0]
        mujoco.mj_setConst(model, self.data)
