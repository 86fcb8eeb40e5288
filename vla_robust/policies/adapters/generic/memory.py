"""What a LeRobot policy and its processors hold besides their weights, in a form that can be compared."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn


def memory(model: nn.Module, *pipelines: Any) -> list[Any]:
    """Queues, counters, caches and buffers. It shows state that has not yet changed an action."""
    holders = [*model.modules(), *(step for pipeline in pipelines for step in pipeline.steps)]
    return [_summary(vars(holder)) for holder in holders]


def _summary(value: Any) -> Any:
    if isinstance(value, nn.Parameter):
        return None
    if isinstance(value, Tensor | np.ndarray):
        return tuple(value.shape), repr(value.sum())
    if isinstance(value, Mapping):
        return {key: _summary(each) for key, each in value.items()}
    if isinstance(value, list | tuple | deque):
        return [_summary(each) for each in value]
    return repr(value) if isinstance(value, int | float | str) else None
