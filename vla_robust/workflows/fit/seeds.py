"""`fit` over several training seeds: an ordinary fit for each, and one report on them all."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from vla_robust.core.files import MANIFEST, claim, read_json, write_json
from vla_robust.core.ranks import find_ranks
from vla_robust.errors import InputError
from vla_robust.records.runs import FORMAT, SEEDS
from vla_robust.records.training import describe_training
from vla_robust.reporting import write_report
from vla_robust.workflows.fit.settings import FitConfig
from vla_robust.workflows.output import Output
from vla_robust.workflows.report import report
from vla_robust.workflows.settings import ReportConfig
from vla_robust.workflows.tracking import end_with_report


def fit_seeds(config: FitConfig, fit_one: Callable[[FitConfig, Output], Path], in_sweep: bool) -> Path:
    """Returns the folder that holds each seed's. A later command may add seeds to it."""
    if (ranks := find_ranks().size) > 1:
        raise InputError(
            f"The {ranks} ranks of one job connect only once, so they cannot train seeds={config.seeds}. "
            "Start a job for each `seed`, and give their folders to `report`."
        )
    wanted = Output.of(config, f"{config.name}-seeds", in_sweep, [*config.evaluation_only(), "seed"])
    output = wanted.path
    with claim(output, {"kind": SEEDS, "format": FORMAT, "settings": {}}, wait=in_sweep) as manifest:
        fits: list[Path] = []
        for seed in config.seeds or ():
            print(f"Training seed {seed}, {len(fits) + 1} of {len(config.seeds or ())}.", flush=True)
            policy = fit_one(replace(config, seed=seed), replace(wanted, path=output / f"seed-{seed}"))
            fits.append(policy.parent)
        write_json(output / MANIFEST, manifest | {"runs": [each.name for each in fits]})
        if config.evaluate and all(map(_was_evaluated, fits)):
            end_with_report(config, write_report(fits, output), output)
    return output


def report_sweep(policies: Sequence[Path], config: FitConfig) -> None:
    """One report on a sweep's fits, if any of them differ only in their seed."""
    fits = {each.parent: describe_training(each) for each in policies if each.name == "policy"}
    setups = [training["setup"] for training in fits.values() if training]
    if len(set(setups)) < len(setups) and all(map(_was_evaluated, fits)):
        asked = ReportConfig(config.output, config.logger, config.wandb, list(map(str, fits)))
        wanted = Output.of(asked, "report", in_sweep=True)
        report(asked, wanted)


def _was_evaluated(fit: Path) -> bool:
    return "evaluation" in read_json(fit / MANIFEST)
