"""A LIBERO task's goal: predicates such as ("in", "milk_1", "basket_1_contain_region")."""

from typing import Any


class Goal:
    """Evaluates the goal of `scene`, LIBERO's robosuite environment, in its present state."""

    def __init__(self, scene: Any) -> None:
        self._scene = scene
        self.predicates: list[list[str]] = scene.parsed_problem["goal_state"]

    @property
    def named(self) -> set[str]:
        """The objects of interest and those of the goal. A region stands for the object that has it."""
        scene = self._scene
        names = [*scene.obj_of_interest, *(name for _, *operands in self.predicates for name in operands)]
        return {getattr(scene.object_states_dict.get(name), "parent_name", name) for name in names}

    def progress(self) -> float:
        return sum(map(self._holds, self.predicates)) / len(self.predicates)

    def placed(self, name: str) -> bool:
        """Whether the goal says where `name` belongs, and it is there."""
        own = [predicate for predicate in self.predicates if predicate[1] == name]
        return bool(own) and all(map(self._holds, own))

    def _holds(self, predicate: list[str]) -> bool:
        return bool(self._scene._eval_predicate(predicate))
