"""A robot's recording as LeRobot's rollout would present it, and which of its episodes serve what."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

import numpy as np

from vla_robust.cameras.health import CameraProfile, Footage, learn_profiles
from vla_robust.core.observation import ACTION, STATE
from vla_robust.core.seeding import keyed_rng
from vla_robust.data.episode import Episode
from vla_robust.data.source import DatasetSource
from vla_robust.deploy.recorded.motion import POSITION, Motion
from vla_robust.deploy.robot import SPEED, Robot
from vla_robust.errors import InputError, some

ONE_IN, MOST_SPARED = 10, 5
"""An export leaves one in so many of a task's episodes to the dry run. Its limits need the rest."""


@dataclass(frozen=True)
class Recording:
    """`cameras` maps the policy's names for them to the dataset's keys."""

    dataset: DatasetSource
    cameras: Mapping[str, str]

    @cached_property
    def state_names(self) -> list[str]:
        """Of the entries that a rollout would pass on."""
        return _passed_on(self.names(STATE))

    @property
    def action_names(self) -> list[str]:
        return self.names(ACTION)

    @property
    def frame_shapes(self) -> dict[str, list[int]]:
        return {name: list(self.dataset.frame_shape(key)) for name, key in self.cameras.items()}

    @cached_property
    def digests(self) -> dict[int, str]:
        """By the episode's number."""
        self.dataset.fetch()
        return {number: self.dataset.episode(number).digest for number in self.dataset.episodes}

    def names(self, key: str) -> list[str]:
        """Entries that the dataset does not name are called action_0 or state_0, and so on."""
        numbered = [f"{key.rpartition('.')[2]}_{index}" for index in range(self.dataset.width(key))]
        return list(self.dataset.names(key) or numbered)

    def episode(self, number: int) -> Episode:
        episode = self.dataset.episode(number)
        return replace(episode, states=self._passed(episode.states))

    def check_rollout(self, state_dim: int) -> None:
        """Refuse a recording whose state or action LeRobot's rollout cannot give a policy of this width."""
        states, actions = self.state_names, self.action_names
        for key, needed in ((STATE, state_dim != len(states)), (ACTION, True)):
            names = self.names(key)
            if needed and (lost := [name for name in names if name not in _passed_on(names)]):
                raise InputError(
                    f"The {key} of {self.dataset} has {some(lost)}, and lerobot-rollout passes on only the "
                    f"{len(names) - len(lost)} entries named NAME{POSITION} or NAME{SPEED}, so the policy "
                    "could not take a step. Train it without the others, or have the robot's driver and the "
                    "recording name them so."
                )
        if states != actions and sorted(states) == sorted(actions):
            raise InputError(
                f"The dataset {self.dataset} has its state in the order {', '.join(states)}, and LeRobot's "
                f"rollout would give it in that of the action: {', '.join(actions)}. Record them alike."
            )

    def check_robot(self, robot: Robot) -> None:
        for what, exported, recorded in (
            ("fps", robot.fps, self.dataset.fps),
            ("state", robot.state_names, self.state_names),
            ("action", robot.action_names, self.action_names),
            ("frames", robot.frame_shapes, self.frame_shapes),
        ):
            if exported != recorded:
                raise InputError(
                    f"The export was made for {what}={exported}, and the dataset has {recorded}. "
                    "Give a recording of the robot that it was made for."
                )

    def split(self, calibrated: Collection[str]) -> tuple[list[int], list[int]]:
        """The episodes to learn from, taking the tasks in turn, and those to leave to the dry run.

        Args:
            calibrated: the digests of the calibration's episodes, which are the last choice to leave out.
        """
        by_task, instructions = defaultdict(list), self.dataset.rows.instructions
        for number in keyed_rng("export").permutation([*self.dataset.episodes]).tolist():
            by_task[instructions[self.dataset.episodes[number].start]].append(number)
        tasks = [sorted(each, key=lambda n: self.digests[n] in calibrated) for each in by_task.values()]
        spared = _in_turn([each[: len(each) // ONE_IN] for each in tasks])[:MOST_SPARED]
        return [number for number in _in_turn(tasks) if number not in spared], sorted(spared)

    def motion(self, numbers: Sequence[int]) -> Motion:
        rows = self.dataset.rows
        kept = np.isin(rows.episodes, numbers)
        states, actions = (rows.vectors[key][kept].astype(float) for key in (STATE, ACTION))
        names = self.state_names, self.action_names
        return Motion(self._passed(states), actions, rows.episodes[kept], *names, self.dataset.fps)

    def profiles(self, numbers: Sequence[int], increments: Sequence[int]) -> dict[str, CameraProfile]:
        """Frames are decoded only as far as the learning reads, which is bounded."""

        def footage(number: int) -> Footage:
            episode, rows = self.episode(number), np.array(self.dataset.episodes[number])
            frames = {name: self.dataset.camera(key).stream(rows) for name, key in self.cameras.items()}
            return Footage(frames, episode.states, episode.actions)

        return learn_profiles(map(footage, numbers), self.dataset.fps, increments)

    def freshest(self, count: int, used: Sequence[Collection[str]], seed: int) -> list[int]:
        """Up to `count` episodes that are in none of `used`, or failing that in the fewest."""
        uses = {number: sum(digest in each for each in used) for number, digest in self.digests.items()}
        order, fewest = keyed_rng("dry run", seed).permutation([*uses]).tolist(), min(uses.values())
        return sorted([number for number in order if uses[number] == fewest][:count])

    def _passed(self, states: np.ndarray) -> np.ndarray:
        return states[:, np.isin(self.names(STATE), self.state_names)]


def _passed_on(names: Sequence[str]) -> list[str]:
    """If no name is a LeRobot driver's, they say nothing of what the robot calls its motors."""
    return [name for name in names if name.endswith((POSITION, SPEED))] or list(names)


def _in_turn(groups: Sequence[Sequence[int]]) -> list[int]:
    return [number for row in zip_longest(*groups) for number in row if number is not None]
