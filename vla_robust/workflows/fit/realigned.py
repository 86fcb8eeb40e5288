"""`one_shot.realign`: the target demonstration as the policy will see it behind `realign`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from vla_robust.cameras.alignment import Reference, Tracker
from vla_robust.core.observation import Observation
from vla_robust.core.rig import fixed_cameras
from vla_robust.data.views import learn_references
from vla_robust.errors import InputError
from vla_robust.training.plan import TrainingPlan


def old_views(plan: TrainingPlan, inputs: Mapping[str, str]) -> dict[str, Reference]:
    """From a dataset from before the move, by the policy's key for each fixed camera."""
    cameras = {inputs[name]: plan.cameras[name] for name in fixed_cameras(plan.cameras, inputs)}
    if not (references := learn_references(plan.dataset, cameras, list(plan.dataset.episodes))):
        raise InputError(f"No camera stands still in {plan.dataset}. Leave one_shot.realign out.")
    return references


def realigned(references: Mapping[str, Reference], episode: Iterable[Observation]) -> Iterator[Observation]:
    trackers = {key: Tracker(reference) for key, reference in references.items()}
    for seen in episode:
        frames = {
            key: tracker.update(seen.frames[key]).undo(seen.frames[key]) for key, tracker in trackers.items()
        }
        yield replace(seen, frames={**seen.frames, **frames})
    if lost := [key for key, tracker in trackers.items() if tracker.placement.lost]:
        raise InputError(
            f"No warp takes {lost[0]} of the target demonstration back to its old view. Move the camera "
            "nearer to where it was, or leave one_shot.realign out."
        )
