"""Leaves meshes that a camera cannot see out of its render. MuJoCo would process all their triangles."""

from collections.abc import Iterator
from contextlib import contextmanager

import mujoco
import numpy as np

from vla_robust.envs.shifts import UNDRAWN_GROUP

MARGIN = 0.002  # m, far above the rounding in OpenGL's single precision
MIRRORS = (int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_BOX))


def out_of_view(model: mujoco.MjModel, data: mujoco.MjData, camera: int) -> np.ndarray:
    """A mask over the geoms: meshes whose bounding box lies beyond one side of a square frame."""
    half = np.radians(model.cam_fovy[camera]) / 2
    cos, sin = np.cos(half), np.sin(half)
    # A camera looks along its own −z, so these point out of the four sides of its pyramid.
    outward = np.array([[cos, 0, sin], [-cos, 0, sin], [0, cos, sin], [0, -cos, sin]])
    normals = outward @ data.cam_xmat[camera].reshape(3, 3).T
    in_geom = normals @ data.geom_xmat.reshape(-1, 3, 3)  # (geoms, sides, 3)
    centres, sizes = model.geom_aabb[:, None, :3], model.geom_aabb[:, None, 3:]
    nearest = (data.geom_xpos - data.cam_xpos[camera]) @ normals.T
    nearest += (in_geom * centres - np.abs(in_geom) * sizes).sum(axis=2)
    return (nearest > MARGIN).any(axis=1) & (model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH))


@contextmanager
def culled(model: mujoco.MjModel, data: mujoco.MjData, camera: int, drawn: np.ndarray) -> Iterator[None]:
    """Render `camera` inside this block. `drawn` tells for each geom group whether it is rendered."""
    groups = model.geom_group.copy()
    shiny = (model.geom_matid >= 0) & (model.mat_reflectance[model.geom_matid] > 0)
    mirrors = shiny & np.isin(model.geom_type, MIRRORS) & (drawn[groups] > 0)
    # A mesh outside the frame can still show in it, as a shadow or in a mirror.
    if not mirrors.any() and not model.light_castshadow.any():
        model.geom_group[out_of_view(model, data, camera)] = UNDRAWN_GROUP
    try:
        yield
    finally:
        model.geom_group = groups
