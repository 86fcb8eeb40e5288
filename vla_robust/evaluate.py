"""Evaluate policies and methods in closed loop under camera faults, and write a report.

python -m vla_robust.evaluate faults=[clean,fog,freeze_wrist] episodes=100
"""

from vla_robust.cli.launch import launch, output_folder
from vla_robust.cli.schemas import EvaluateConfig
from vla_robust.errors import InputError


def main(config: EvaluateConfig) -> None:
    if config.policy is not None and config.policies is not None:
        raise InputError(f"Both policy={config.policy} and policies={config.policies} are set. Keep one.")
    config.check_logger()
    from vla_robust.cli.ending import end_with_report
    from vla_robust.evaluation.plan import label_policies, make_conditions
    from vla_robust.evaluation.runner import evaluate

    policies = label_policies([config.policy] if config.policies is None else config.policies)
    conditions = make_conditions(config.env, config.methods, config.faults, config)
    output = output_folder(config, "evaluate")
    summary = evaluate(conditions, policies, output, config.cameras)
    end_with_report(config, summary, output)


if __name__ == "__main__":
    launch(main, EvaluateConfig, __doc__, overlay="preset")
