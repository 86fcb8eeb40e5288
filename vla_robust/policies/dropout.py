"""Keys the draws of layers that take no generator: dropout, random crops and ACT's latent."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from vla_robust.core.seeding import keyed_seed


def generator_from(noise: torch.Tensor) -> torch.Generator:
    """For further draws that must follow from a chunk's noise."""
    return torch.Generator().manual_seed(keyed_seed(repr(noise[0, 0].tolist())))


@contextmanager
def global_draws_from(generator: torch.Generator, device: torch.device) -> Iterator[None]:
    """Seeds the global generators of the CPU and `device` from `generator`, and restores them afterwards.

    NumPy's and Python's are among them. `torch.manual_seed` would reach every other device too.
    """
    seed = int(torch.randint(2**62, (), generator=generator))
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        theirs = random.getstate(), np.random.get_state()  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(theirs[0])
            np.random.set_state(theirs[1])  # noqa: NPY002
