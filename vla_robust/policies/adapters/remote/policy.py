"""The `Policy` that asks a server for each chunk."""

import weakref
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vla_robust.core.observation import ACTION, STATE, Observation
from vla_robust.errors import ServerError
from vla_robust.policies.adapters.remote.info import ServerInfo, stated_model
from vla_robust.policies.adapters.remote.wire import Connection
from vla_robust.policies.base import Policy

SMALLEST_DEVIATION = 1e-6


class RemotePolicy(Policy):
    """It connects for its first episode and after a failure, and checks each time that it is one model."""

    batchable = False

    def __init__(self, info: ServerInfo) -> None:
        model: Any = nn.Module()
        state, action = SimpleNamespace(shape=(info.state_dim,)), SimpleNamespace(shape=(info.action_dim,))
        model.config = SimpleNamespace(
            type=info.family,
            chunk_size=info.chunk_size,
            image_features=[*info.cameras.values()],
            input_features={STATE: state},
            output_features={ACTION: action},
            robot_state_feature=state,
            action_feature=action,
        )
        # A calibration knows its policy by the weights.
        model.identity = nn.Parameter(torch.tensor([*bytes.fromhex(info.hash)]).float(), requires_grad=False)
        super().__init__(model, SimpleNamespace(steps=[]), SimpleNamespace(steps=[]), info.contract)
        self.info, self._starting = info, True
        self._connection: Connection | None = None
        # A replay then measures how far its own noise moves a chunk, beside how far a fault does.
        self.stochastic = not info.record()["repeats"]  # type: ignore[misc]

    @property
    def stateful(self) -> bool:
        """Neither protocol says whether a server keeps a history, or the rest of a chunk."""
        return True

    def reset(self) -> None:
        super().reset()
        self._connect()  # Now, or its probes would count in the first replan's latency.
        self._starting = True

    def resume(self) -> None:
        self._starting = True

    def preprocess(
        self, frames: Any, state: Tensor, instructions: Any, actions: Any = None
    ) -> dict[str, Any]:
        """The server has its own processors."""
        pixels = {name: (frames[name] * 255).round().byte().permute(0, 2, 3, 1) for name in self.cameras}
        return {"frames": pixels, STATE: state.float(), "task": list(instructions)}

    def predict(self, batch: dict[str, Any]) -> Tensor:
        (state,), (instruction,) = batch[STATE].cpu().numpy(), batch["task"]
        frames = {name: frame[0].cpu().numpy() for name, frame in batch["frames"].items()}
        if self._starting:
            self._connect().start_episode(instruction)
            self._starting = False
        assert self._connection
        chunk, settings = (
            self._connection.ask(self.info.filled(Observation(state, frames, instruction))),
            self.info.settings,
        )
        if chunk.shape != (due := (self.chunk_size, self.action_dim)):
            raise ServerError(f"The policy server {settings.shown} gave a chunk of {chunk.shape}, not {due}.")
        chunk = chunk * np.array(settings.action_scale or 1) + np.array(settings.action_offset or 0)
        return self.normalise(ACTION, torch.tensor(chunk)[None])

    def normalise(self, key: str, values: Tensor) -> Tensor:
        mean, deviation = self._scale(key)
        return (values.float() - mean.to(values.device)) / deviation.to(values.device)

    def _to_robot(self, chunk: Tensor, state: Tensor | None) -> Tensor:
        mean, deviation = self._scale(ACTION)
        return chunk.cpu() * deviation + mean

    def _scale(self, key: str) -> tuple[Tensor, Tensor]:
        mean, deviation = torch.tensor(self.info.statistics.get(key, [[0], [1]]), dtype=torch.float32)
        return mean, deviation.where(deviation > SMALLEST_DEVIATION, 1)

    def _connect(self) -> Connection:
        if self._connection is None or self._connection.closed:
            info, connection = self.info, Connection(self.info.settings)
            weakref.finalize(self, connection.close)
            alike = stated_model(info.settings, connection) == info.metadata
            if not (alike and info.answered_like(info.probe(connection)[0])):
                connection.close()
                raise ServerError(
                    f"The policy server {info.settings.shown} answers unlike the model that this run "
                    "began with. Serve that one again. If it is that one, it keeps state between episodes."
                )
            self._connection = connection
        return self._connection
