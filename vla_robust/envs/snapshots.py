"""What a MuJoCo simulator needs to go back to an earlier step, bit for bit."""

from collections.abc import Iterable
from copy import copy
from typing import Any

import mujoco
import numpy as np

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class Snapshot:
    """The physical state, the solver's warm start, and the attributes of the Python objects around them."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, holders: Iterable[object]) -> None:
        self._model, self._data = model, data
        self._state = np.empty(mujoco.mj_stateSize(model, _STATE))
        mujoco.mj_getState(model, data, self._state, _STATE)
        self._attributes = [(holder, _copied(vars(holder))) for holder in holders]

    def restore(self) -> None:
        for holder, attributes in self._attributes:
            vars(holder).update(_copied(attributes))
        mujoco.mj_setState(self._model, self._data, self._state, _STATE)
        mujoco.mj_forward(self._model, self._data)
        mujoco.mj_setState(self._model, self._data, self._state, _STATE)  # That pass moved the warm start.


def _copied(attributes: dict[str, Any]) -> dict[str, Any]:
    """Containers get changed in place. A view of MuJoCo's memory must stay one."""
    return {
        name: copy(value)
        if isinstance(value, list | dict) or (isinstance(value, np.ndarray) and value.base is None)
        else value
        for name, value in attributes.items()
    }
