"""`vla_robust.run_merge`: merge policies by the method that the settings choose."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from statistics import mean
from typing import Any

from vla_robust import arithmetic
from vla_robust.arithmetic.report import REPORT, MergeReport
from vla_robust.core.files import OtherRunError, numbered_folder
from vla_robust.policies.checkpoint.sources import find_policy
from vla_robust.policies.mergeable import mergeable
from vla_robust.workflows.merge_settings import POLICIES, MergeConfig
from vla_robust.workflows.output import Output
from vla_robust.workflows.parsing import make_config


def run_merge(method: str | None = None, **settings: Any) -> Path:
    """Merge as the command does, also PEFT adapters and Hub names, and return the new policy's folder.

    `settings` are the fields of `MergeConfig`, such as `base`, `target` and `output`.
    """
    config = make_config(MergeConfig, dict(settings, method=method))
    return merge(config, Output.of(config, "merge"))


def merge(config: MergeConfig, wanted: Output) -> Path:
    merge_into = cache(partial(_merge_into, *config.choose()))

    def changes(folder: Path) -> list[str]:
        try:
            merge_into(folder)
        except OtherRunError as error:
            return error.changes
        return []

    output = numbered_folder(wanted.path, changes) if wanted.automatic else wanted.path
    print(describe_merge(merge_into(output), output))
    return output


def _merge_into(method: str, given: dict[str, Any], output: Path) -> MergeReport:
    folders = {name: find_policy(value) for name, value in given.items() if name in POLICIES}
    vectors = [find_policy(vector) for vector in given.get("vectors", [])]
    functions: dict[str, Callable[..., MergeReport]] = {
        "dart": arithmetic.merge_policies,
        "retain": arithmetic.retain_policy,
        "transplant": arithmetic.transplant,
        "vector": partial(arithmetic.apply_vector, vector=vectors[0] if vectors else ""),
    }
    function = functions.get(method, partial(arithmetic.combine_vectors, vectors=vectors, method=method))
    with ExitStack() as stack:
        inputs = {name: stack.enter_context(mergeable(folder)) for name, folder in folders.items()}
        others = {name: value for name, value in given.items() if name != "vectors"}
        return function(output=output, **others | inputs)


def describe_merge(report: MergeReport, output: Path) -> str:
    alpha = f" at alpha={report.settings['alpha']:g}" if "alpha" in report.settings else ""
    lines = [f"{report.method}{alpha} changed {sum(c.norm > 0 for c in report.changes.values())} tensors."]
    if gammas := {label: alignment.gamma for label, alignment in report.layers.items()}:
        lowest = min(gammas, key=gammas.__getitem__)
        lines.append(
            f"γ over {len(gammas)} matrices: mean {mean(gammas.values()):.3f}, "
            f"highest {max(gammas.values()):.3f}, lowest {gammas[lowest]:.3f} in {lowest}."
        )
    if report.bf16_survival is not None:
        lines.append(f"{report.bf16_survival:.0%} of the update survives a cast to bf16.")
    lines += [f"Warning: {warning}" for warning in report.warnings]
    return "\n".join([*lines, f"Report: {output / REPORT}", f"Policy: {output}"])
