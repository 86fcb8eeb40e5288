"""The control for SALT that learns from the policy's own present chunk (the paper's Appendix C)."""

from typing import Any

from torch import Tensor

from vla_robust.callbacks.salt.method import SALT
from vla_robust.control import Controller, Replan
from vla_robust.errors import InputError


class SelfTraining(SALT):
    """SALT, with the whole provisional chunk as the target. It takes SALT's other settings."""

    interleaves = True

    def __init__(self, **settings: Any) -> None:
        if given := settings.keys() & {"target", "offset"}:
            raise InputError(f"Self-training's target is its own chunk, so it has no {min(given)}. Use SALT.")
        super().__init__(**settings)
        self.target = "own_chunk"

    def _target(self, controller: Controller, replan: Replan) -> Tensor:
        return replan.chunk
