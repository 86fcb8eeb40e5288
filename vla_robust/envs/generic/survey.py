"""Starts each task of a LeRobot environment, to learn what it offers and that its seeds repeat."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from lerobot.envs.factory import make_env, make_task_env

from vla_robust.actuation import Actuation
from vla_robust.core.observation import STATE
from vla_robust.envs.base import EnvSpec, Task
from vla_robust.envs.generic.env import processed
from vla_robust.envs.generic.naming import EXECUTED_STEPS, name_cameras
from vla_robust.envs.generic.session import Session, Values, numbered_states
from vla_robust.errors import InputError

VERSION = 2
"""Raise it with any change to this package that changes episodes."""
NOISE_LEVEL, NOISY_SHARE = 32, 1e-3
"""A ray tracer draws one scene a little differently each time: so many grey levels, in this share of it."""


@dataclass(frozen=True)
class Survey:
    spec: EnvSpec
    config: Any
    """LeRobot's, for the first task."""
    places: dict[str, tuple[Any, str, int]]
    """Each task's name to LeRobot's settings, suite and number for it."""

    def make(self, task: str) -> Any:
        return make_task_env(*self.places[task])


def survey(name: str, configs: Sequence[Any]) -> Survey:
    tasks, places, offers = [], {}, []
    for config in configs:
        with ExitStack() as stack:
            suites = make_env(config)
            vectors = {(suite, number): each for suite in suites for number, each in suites[suite].items()}
            for vector in vectors.values():
                stack.enter_context(closing(vector))
            for (suite, number), vector in vectors.items():
                task = suite if [*suites[suite]] == [0] else f"{suite}.{number}"
                values, instruction = _first_observation(f"{name}'s task {task}", config, vector)
                (limit,) = vector.call("_max_episode_steps")
                tasks.append(Task(task, instruction, limit, numbered_states(vector)))
                places[task] = config, suite, number
                offers.append(_offer(name, config, vector.descriptor, values))
                vector.close()  # Before the next is built.
                if offers[-1] != offers[0]:
                    raise InputError(
                        f"The tasks {tasks[0].name} and {task} of {name} differ in their cameras, state, "
                        "actions or rate, so no one policy can run both. Evaluate them one by one."
                    )
    spec = EnvSpec.basic(name, tasks=tuple(tasks), version=str(VERSION), **offers[0])
    return Survey(spec, configs[0], places)


def _first_observation(what: str, config: Any, vector: Any) -> tuple[dict[str, np.ndarray], str]:
    """Steps between the resets show what an episode leaves behind for the next."""
    (first, info), other, again = _trial(vector, 0), _trial(vector, 1)[0], _trial(vector, 0)[0]
    for moment, one, two in zip(("began", "went on"), first, again, strict=True):
        if key := _differing(one, two):
            raise InputError(
                f"{what} {moment} differently from the same seed, in its {key}. Episodes with and without a "
                "fault could not be paired. Make its `reset` set the scene and any noise from the seed alone."
            )
    if not numbered_states(vector) and all(map(_equal, first, other)):
        warnings.warn(
            f"{what} began alike from two seeds. If it always does, the episodes of a policy that does not "
            "sample are copies of one, and the intervals overstate the evidence.",
            stacklevel=1,
        )
    return processed(config.get_env_processors()[0], first[0], info)


def _trial(vector: Any, seed: int) -> tuple[tuple[Values, Values], Values]:
    """The observations at the start and after two small actions, and the start's info."""
    session = Session(vector, seed, seed)
    first, info = session.values, session.info
    action = np.full(vector.descriptor.action_feature.shape, 0.1, np.float32)  # Zeros are no quaternion.
    for simulator in getattr(vector, "_envs", ()):
        space = getattr(simulator, "single_action_space", simulator.action_space)
        action = action.clip(space.low, space.high)
    for _ in range(2):
        session.step(action[None])
    return (first, session.values), info


def _differing(one: Values, two: Values) -> str | None:
    for key, value in one.items():
        apart = abs(value.astype(float) - two[key])
        if (apart > NOISE_LEVEL).mean() > NOISY_SHARE if value.dtype == np.uint8 else apart.max() > 1e-4:
            return key
    return None


def _equal(one: Values, two: Values) -> bool:
    return all(np.array_equal(value, two[key]) for key, value in one.items())


def _offer(name: str, config: Any, descriptor: Any, values: dict[str, np.ndarray]) -> dict[str, Any]:
    """The fields of its `EnvSpec`. What LeRobot does not tell is left out, and not guessed."""
    keys = [key for key, value in values.items() if value.dtype == np.uint8 and value.ndim == 3]
    if not keys or STATE not in values:
        raise InputError(
            f"env={name} gives {', '.join(values) or 'nothing'}, but a policy needs a camera and {STATE}. "
            "Turn them on in its settings, which `--cfg job` lists. Most have env.obs_type=pixels_agent_pos."
        )
    if descriptor.fps != round(descriptor.fps):
        raise InputError(
            f"env={name} runs at {descriptor.fps} steps a second. Set env.fps to a whole number."
        )
    cameras, actions = name_cameras(keys), tuple(descriptor.action_feature.names)
    before, after = config.get_env_processors()
    states = next((tuple(each.names) for each in descriptor.features if each.name == STATE), ())
    if len(states) != len(values[STATE]):
        states = tuple(f"state_{index}" for index in range(len(values[STATE])))
    # A processor may change the units, after which a reading is no longer the command that keeps it.
    holds = (
        descriptor.control_mode == "position"
        and {*actions} <= {*states}
        and not (before.steps or after.steps)
    )
    return {
        "cameras": cameras,
        "frame_sizes": {camera: values[key].shape[:2] for camera, key in cameras.items()},
        "fps": round(descriptor.fps),
        "state_names": states,
        "action_names": actions,
        "executed_steps": EXECUTED_STEPS,
        "actuation": Actuation.of_positions(actions, states) if holds else None,
    }
