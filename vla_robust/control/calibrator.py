"""Makes a calibration, through the same control loop that will use it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from vla_robust.control.calibration import Calibration, Origin
from vla_robust.control.controller import Controller
from vla_robust.control.hooks import Method, Statistic
from vla_robust.control.replan import Replan
from vla_robust.core.observation import Observation
from vla_robust.policies.base import Policy
from vla_robust.policies.digest import weights_digest, weights_sample


class _Census(Method):
    def __init__(self) -> None:
        self.episodes = 0
        self.frame_shapes: dict[str, list[int]] = {}

    def on_replan(self, controller: Controller, replan: Replan) -> None:
        self.episodes += replan.index == 0
        frames = replan.observation.frames
        self.frame_shapes = {name: list(frames[name].shape) for name in controller.policy.cameras}


class Calibrator(Controller):
    """The frozen policy's controller. Run or `replay` the episodes of its `schedule`, and then `finish`.

    Args:
        arguments: a statistic's name to its keyword arguments, if it is not to have its defaults.
        alive: is called every few seconds while a statistic trains.
    """

    def __init__(
        self,
        policy: Policy,
        executed_steps: int,
        kinds: Sequence[type[Statistic]],
        autocast: bool = False,
        arguments: Mapping[str, Mapping[str, Any]] | None = None,
        alive: Callable[[], None] = lambda: None,
    ) -> None:
        self._statistics = [kind(**(arguments or {}).get(kind.name, {})) for kind in kinds]
        for statistic in self._statistics:
            vars(statistic)["tick"] = alive
        self._census = _Census()
        super().__init__(policy, executed_steps, [*self._statistics, self._census], autocast)

    def schedule(self, tasks: int, episodes: int) -> Iterator[tuple[int, int]]:
        """Yields which task to run next, and how often it has run before.

        `episodes` are spread over the first five tasks. Further tasks get a fifth as many each, and are
        shown only to the statistics that want them. So no statistic depends on which others are made.
        """
        first = min(tasks, Statistic.tasks or tasks)
        planned = [(number % first, number // first) for number in range(episodes)]
        planned += [(task, n) for task in range(first, tasks) for n in range(math.ceil(episodes / first))]
        for task, repeat in planned:
            if watching := [each for each in self._statistics if task < (each.tasks or tasks)]:
                self.methods = [*watching, self._census]
                yield task, repeat

    def replay(
        self, observations: Iterable[Observation], *key: int | str, tick: Callable[[], None] = lambda: None
    ) -> None:
        """Watch a recorded episode, given one observation for every E steps, each with its `earlier`."""
        with self:
            self.reset(*key)
            for observation in observations:
                tick()
                for _ in range(self.executed_steps):
                    self.act(observation)
            self.conclude(success=True)

    def conclude(self, success: bool) -> None:
        """Say how the episode that is running has ended."""
        for method in self.methods:
            if isinstance(method, Statistic):
                method.on_outcome(success)

    def finish(self, fps: float, recorded: Sequence[str] = ()) -> Calibration:
        """`recorded` has the digests of the dataset's episodes that were replayed, for a dry run to avoid."""
        self.methods = []
        try:
            with self, self.computing():
                self.reset()  # A statistic may run the policy once more, and not in training mode.
                results = {statistic.name: statistic.result() for statistic in self._statistics}
        finally:  # After a refusal, the caller may show more episodes and ask again.
            self.methods = [*self._statistics, self._census]
        origin = Origin(
            weights_digest(self.policy),
            dict(self.policy.cameras),
            self._census.frame_shapes,
            self.executed_steps,
            fps,
            self._census.episodes,
        )
        tensors = {name: result[0] for name, result in results.items()}
        figures = {name: result[1] for name, result in results.items()}
        verified = WeakKeyDictionary({self.policy: weights_sample(self.policy)})
        return Calibration(origin, tensors, figures, verified, list(recorded))
