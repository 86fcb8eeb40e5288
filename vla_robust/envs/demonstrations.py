"""Demonstrations by an environment's scripted expert."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from vla_robust.core.numbers import check_range
from vla_robust.core.observation import Observation
from vla_robust.core.scene import NO_SHIFT, SceneShift
from vla_robust.core.seeding import keyed_rng, keyed_seed
from vla_robust.envs.base import Env, EnvSpec, Task
from vla_robust.errors import InputError

Demonstration = list[tuple[Observation, np.ndarray]]
"""Each observation, and the action that the expert chose on it."""

MOST_EPISODES = 100_000
ATTEMPTS = 10
PUSH_STEPS = 4
PUSH_SIZE, JOINT_PUSH_SIZE = 0.25, 0.015


@dataclass
class Recording:
    """What to record.

    Attributes:
        episodes: how many, in all; the tasks take turns.
        push_rate: the chance, at each step, that a random push begins.
        stored_size: shrink frames to this many pixels a side; None keeps the environment's size.
        orbit: two episodes in three get a view of their own, up to this many degrees around the scene.
        extra_steps: how long the expert goes on after its success.
    """

    episodes: int = 250
    seed: int = 0
    push_rate: float = 0.04
    stored_size: int | None = None
    orbit: float = 0.0
    extra_steps: int = 0

    def __post_init__(self) -> None:
        check_range("episodes", self.episodes, 1, MOST_EPISODES)
        check_range("push_rate", self.push_rate, 0, 1)
        check_range("stored_size", self.stored_size, 16)
        check_range("orbit", self.orbit, 0, 180)
        check_range("extra_steps", self.extra_steps, 0, 1000)


def demonstrate(
    env: Env,
    task: Task,
    episode: int,
    seed: int,
    push_rate: float,
    shift: SceneShift = NO_SHIFT,
    extra_steps: int = 0,
) -> Demonstration:
    """A successful episode from a random placement, which is none of the numbered initial states.

    Now and then a random push is added to the executed action, but not to the recorded one. The data then
    shows how to come back from the errors that a learned policy makes. The expert goes on for
    `extra_steps` after its success, unless the simulator ends the episode.
    """
    for attempt in range(ATTEMPTS):
        key = ("demonstration", seed, task.name, episode, attempt)
        observation = env.reset(task.name, None, keyed_seed(*key) % 2**31, shift)
        expert, steps = env.expert(), []
        for push in islice(_pushes(env.spec, push_rate, keyed_rng(*key)), task.max_steps):
            action = expert()
            steps.append((observation, action))
            observation = env.step(action + push, shift=shift)
            if env.success:
                last = len(steps) + extra_steps
                while len(steps) < last and not env.ended:
                    steps.append((observation, expert()))
                    observation = env.step(steps[-1][1], shift=shift)
                return steps
            if env.ended:
                break
    raise InputError(
        f"The expert did not finish {task.name!r} within {task.max_steps} steps, {ATTEMPTS} times running. "
        f"Raise env.max_steps, or lower push_rate={push_rate}."
    )


def _pushes(spec: EnvSpec, rate: float, rng: np.random.Generator) -> Iterator[np.ndarray]:
    width = len(spec.action_names)
    scale = np.zeros(width)
    if spec.translation:
        scale[list(spec.translation)] = spec.push_size or PUSH_SIZE
    else:
        scale[: -1 if spec.gripper else None] = spec.push_size or JOINT_PUSH_SIZE
    while True:
        if rng.random() < rate:
            yield from [scale * rng.standard_normal(width)] * PUSH_STEPS
        else:
            yield np.zeros(width)
