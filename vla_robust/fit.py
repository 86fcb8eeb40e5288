"""Train a policy by a recipe, and evaluate it beside the policy that it started from.

python -m vla_robust.fit recipe=blackout trainer.max_steps=200
python -m vla_robust.fit recipe=blackout seeds=[0,1,2]
python -m vla_robust.fit recipe=dart policy=DIR data=DIR target=DIR
"""

from vla_robust.cli.launch import launch, was_set
from vla_robust.cli.sweeps import check_sweep_has_one_rank, in_sweep, note_policy
from vla_robust.core.imports import heavy_imports
from vla_robust.workflows.fit.settings import FitConfig
from vla_robust.workflows.names import check_names


def main(config: FitConfig) -> None:
    config.check()
    with heavy_imports():
        check_names(config)
        check_sweep_has_one_rank()
        from vla_robust.workflows.fit.run import fit

    note_policy(fit(config, was_set("env"), in_sweep()))


if __name__ == "__main__":
    launch(main, FitConfig, __doc__, overlay="recipe")
