"""What a policy server takes and gives, learnt by asking it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import numpy as np

from vla_robust.core.observation import ACTION, STATE, Observation
from vla_robust.errors import InputError, ServerError
from vla_robust.policies.adapters.remote import fingerprint
from vla_robust.policies.adapters.remote.conventions import usual_message
from vla_robust.policies.adapters.remote.settings import (
    PROMPT,
    STATE_ENTRIES,
    ServerSettings,
    cameras_in,
    read_statistics,
    template,
    with_constants,
)
from vla_robust.policies.checkpoint.contract import Contract
from vla_robust.policies.checkpoint.info import PolicyInfo

if TYPE_CHECKING:
    from vla_robust.policies.adapters.remote.wire import Connection

FAMILY = "server"
_OF_THE_CONNECTION = {"address", "concurrent", "timeout", "api_key_variable", "statistics", "send"}


@dataclass(frozen=True, kw_only=True)
class ServerInfo(PolicyInfo):
    """`folder` is the server's host and port, for messages."""

    settings: ServerSettings
    message: Mapping[str, Any]
    """From `template`."""
    frame_shapes: Mapping[str, tuple[int, int, int]]
    statistics: Mapping[str, list[list[float]]]
    metadata: str
    answers: Sequence[Sequence[float]] = ()
    """To the probes, when the model was first met."""

    @cached_property
    def hash(self) -> str:
        """Identifies the model wherever it is served."""
        settings = self.settings.model_dump(exclude=_OF_THE_CONNECTION)
        parts = [settings, self.message, self.statistics, self.metadata, self.chunk_size, self.answers]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def record(self) -> dict[str, Any]:
        """For a run's manifest."""
        return {
            "protocol": self.settings.protocol,
            "metadata": self.metadata[:1000],
            "repeats": fingerprint.repeats(np.array(self.answers)),
            "normalised": bool(self.statistics),
            "answers": self.answers,
        }

    def as_known(self, records: Mapping[str, Any]) -> "ServerInfo":
        """Under its earlier hash, if it is one of the models that `records` maps to their `record`."""
        for known, record in records.items():
            earlier = replace(self, answers=record["answers"])
            if earlier.hash == known and earlier.answered_like(self.answers):
                return earlier
        return self

    def answered_like(self, answers: Sequence[Sequence[float]]) -> bool:
        return fingerprint.same_model(np.array(self.answers), np.array(answers))

    def filled(self, observation: Observation) -> dict[str, Any]:
        """The message for `observation`."""

        def value(entry: Any) -> Any:
            if isinstance(entry, Mapping):
                return {key: value(each) for key, each in entry.items()}
            if entry == PROMPT:
                return observation.instruction
            if part := STATE_ENTRIES.fullmatch(entry):
                return observation.state[int(part[1] or 0) : int(part[2] or self.state_dim)]
            frame = observation.frames[entry]
            return frame.transpose(2, 0, 1) if self.settings.channels_first else frame

        return with_constants(value(self.message), self.settings.constants)

    def probe(self, connection: "Connection") -> tuple[list[list[float]], tuple[int, ...]]:
        """The server's answers, and the shape of its chunks. Each probe is an episode of its own."""
        answers: list[list[float]] = [[] for _ in range(fingerprint.REPEATS)]
        shapes = set()
        for observation in fingerprint.probes(self.frame_shapes, self.state_dim):
            for answer in answers:
                connection.start_episode(observation.instruction)
                chunk = connection.ask(self.filled(observation))
                answer += fingerprint.sampled(chunk)
                shapes.add(chunk.shape)
        if len(shapes) > 1:
            raise ServerError(f"The policy server {self.settings.shown} gave chunks of {sorted(shapes)}.")
        return answers, shapes.pop()


def describe_server(
    settings: ServerSettings,
    rig: Mapping[str, str],
    frame_shapes: Mapping[str, tuple[int, int, int]],
    state_dim: int,
    action_dim: int,
) -> tuple[ServerInfo, dict[Any, Any]]:
    """For a robot with these cameras and widths. The server's metadata comes with it."""
    if not (find_spec("websockets") and find_spec("msgpack")):
        raise InputError("A policy server needs the `remote` extra: pip install 'vla_robust[remote]'")
    from vla_robust.policies.adapters.remote.wire import Connection

    for name in ("action_scale", "action_offset"):
        if (values := getattr(settings, name)) is not None and len(values) != action_dim:
            raise InputError(
                f"The server's {name}={values} must have {action_dim} entries, as an action has."
            )
    statistics = read_statistics(settings.statistics, {STATE: state_dim, ACTION: action_dim})
    try:
        with closing(Connection(settings)) as connection:
            send = settings.send or usual_message(connection.protocol, rig, connection.metadata)
            message = template(send, rig, state_dim)
            if not (cameras := {name: rig[name] for name in cameras_in(message)}):
                raise InputError(
                    f"`send` names no camera, so no fault could act. Add one of {', '.join(rig)}."
                )
            info = ServerInfo(
                folder=Path(urlsplit(settings.address).netloc),
                family=FAMILY,
                chunk_size=0,
                state_dim=state_dim,
                action_dim=action_dim,
                cameras=cameras,
                inputs=cameras,
                weight_bytes=0,
                contract=Contract(cameras),
                capabilities=frozenset(),
                settings=settings.model_copy(update={"protocol": connection.protocol}),
                message=message,
                frame_shapes={name: frame_shapes[name] for name in cameras},
                statistics=statistics,
                metadata=stated_model(settings, connection),
            )
            answers, (steps, width) = info.probe(connection)
    except ServerError as error:
        raise InputError(
            f"{error} Check that it runs, and that it takes what it is sent (`send` in docs/servers.md)."
        ) from error
    if width != action_dim:
        raise InputError(
            f"The policy server {settings.shown} gives actions of {width} entries, and the robot takes "
            f"{action_dim}. Serve a policy that was trained on this robot."
        )
    return replace(info, chunk_size=steps, answers=answers), connection.metadata


def stated_model(settings: ServerSettings, connection: "Connection") -> str:
    """The user's name for the model, or else all that its server says of itself."""
    return settings.model or connection.without_key(repr(connection.metadata))
