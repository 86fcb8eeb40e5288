"""A LIBERO task's goal: predicates such as ("in", "milk_1", "basket_1_contain_region")."""

from typing import Any


class Goal:
    """Evaluates the goal of `scene`, LIBERO's robosuite environment, in its present state.

    Make it when the episode starts.
    """

    def __init__(self, scene: Any) -> None:
        self._scene = scene
        self.predicates: list[list[str]] = scene.parsed_problem["goal_state"]
        self._met_at_start = [self._holds(predicate) for predicate in self.predicates]

    @property
    def named(self) -> set[str]:
        """The objects of interest and those of the goal. A region stands for the object that has it."""
        scene = self._scene
        names = [*scene.obj_of_interest, *(name for _, *operands in self.predicates for name in operands)]
        return {getattr(scene.object_states_dict.get(name), "parent_name", None) or name for name in names}

    def progress(self) -> float:
        """The share of predicates that hold. One that held from the start counts only while it is broken."""
        pairs = zip(map(self._holds, self.predicates), self._met_at_start, strict=True)
        counted = [now for now, at_start in pairs if not (now and at_start)]
        return sum(counted) / len(counted) if counted else 1.0

    def placed(self, name: str) -> bool:
        """Whether the goal says where `name` belongs, and it is there."""
        own = [predicate for predicate in self.predicates if predicate[1] == name]
        return bool(own) and all(map(self._holds, own))

    def _holds(self, predicate: list[str]) -> bool:
        return bool(self._scene._eval_predicate(predicate))
