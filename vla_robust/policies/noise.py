"""The noise that a policy samples chunks from."""

import numpy as np
import torch
from torch import Tensor

from vla_robust.policies.base import Policy


def draw_noise(policy: Policy, count: int, rng: np.random.Generator) -> Tensor:
    """`count` × the policy's `noise_shape`. It is drawn on the CPU, so that every device gets the same."""
    return torch.from_numpy(rng.standard_normal((count, *policy.noise_shape), np.float32))
