"""What a report calls each stored policy, and which of them are the training seeds of one recipe."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from vla_robust.records.runs import Run
from vla_robust.records.training import Training

_TRAINED = "after"
"""What `fit` calls the policy that it made."""


@dataclass(frozen=True)
class Named:
    policy: str
    """The stored label, or for a seed the name of its recipe."""
    shown: str
    seed: str = ""
    """Empty for a checkpoint that stands alone."""
    recipe: str = ""
    """Equal for the seeds of one recipe, and for nothing else."""


@dataclass(eq=False)
class _Stored:
    place: tuple[int, str]
    weights: str | None
    training: Training | None
    given: str | None

    @property
    def label(self) -> str:
        return self.place[1]

    @property
    def recipe(self) -> str:
        """A better name for what `fit` made, where one report has several."""
        return (self.training["recipe"] or "") if self.training and self.label == _TRAINED else ""


def name_policies(runs: Sequence[Run], labels: Mapping[str, str]) -> dict[tuple[int, str], Named]:
    """By the run's number, from 1, and the stored label."""
    stored = [
        _Stored(
            (number, label), policy.get("hash"), run.training.get(label), {**run.labels, **labels}.get(label)
        )
        for number, run in enumerate(runs, start=1)
        for label, policy in run.settings["policies"].items()
    ]
    names = {}
    every_label = {name: label for run in runs for name, label in run.labels.items()} | dict(labels)
    for recipe, seeds in _recipes(stored):
        name = _common_name(list(seeds))
        for each, seed in seeds.items():
            names[each.place] = Named(name, each.given or every_label.get(name, name), seed, recipe)
    trained = {each.weights for each in stored if each.label == _TRAINED}
    alone = {}
    for each in (each for each in stored if each.place not in names):
        alone[each] = each.recipe if each.recipe and len(trained) > 1 else each.label
    every = {*alone.values(), *(each.policy for each in names.values())}
    for each, name in alone.items():
        short = name if runs[0].real else readable(name)
        short = short if sum(readable(other) == short for other in every) == 1 else name
        given = labels.get(name) or labels.get(short) or every_label.get(each.recipe)
        names[each.place] = Named(name, each.given or given or short)
    return names


def readable(label: str) -> str:
    """Without the digest in the name of a default output folder, and without the `policy` inside it."""
    return re.sub(r"(?<=\w)-[0-9a-f]{6}(-\d+)?(?=/|$)", "", label.removesuffix("/policy"))


def _recipes(stored: Sequence[_Stored]) -> Iterator[tuple[str, dict[_Stored, str]]]:
    """Checkpoints that the user gave one label, or that differ in nothing but their training seed."""
    groups: dict[tuple[str | None, str | None], list[_Stored]] = defaultdict(list)
    for each in stored:
        namesakes = {(other.label, other.weights) for other in stored if other.given == each.given}
        if each.given and 1 < len(namesakes) == len(dict(namesakes)):
            groups[None, each.given].append(each)
        elif each.training:
            groups[each.training["setup"], each.given].append(each)
    for (setup, given), members in groups.items():
        seeds: dict[str | None, str] = {}
        for each in members:
            seed = str(each.training["seed"]) if each.training else each.label
            # Two trainings from one seed are not independent, so only the first counts as that seed.
            if seed not in seeds.values() or not setup:
                seeds.setdefault(each.weights, each.label if seed in seeds.values() else seed)
        if len(seeds) > 1:
            yield (
                setup or str(given),
                {each: seeds[each.weights] for each in members if each.weights in seeds},
            )


def _common_name(seeds: Sequence[_Stored]) -> str:
    labels = [readable(each.label) for each in seeds]
    stem = "".join(each[0] for each in takewhile(lambda each: len({*each}) == 1, zip(*labels, strict=False)))
    if len(set(labels)) > 1:
        stem = re.sub(r"[-_/ =]*(seed|(?<![a-z])s)?[-_ =]?\d*$", "", stem)
    recipe = seeds[0].training and seeds[0].training["recipe"]
    return stem if stem not in ("", _TRAINED, "policy") else recipe or seeds[0].given or stem or "policy"
