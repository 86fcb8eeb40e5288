"""Measure how vision-language-action policies fail under camera faults, and train against it."""

from typing import TYPE_CHECKING

from vla_robust.core.lazy import on_first_use

if TYPE_CHECKING:
    from vla_robust.evaluation.lightning.callback import RobustnessEval as RobustnessEval
    from vla_robust.evaluation.lightning.module import RolloutModule as RolloutModule
    from vla_robust.workflows.align.run import run_align as run_align
    from vla_robust.workflows.benchmark import run_benchmark as run_benchmark
    from vla_robust.workflows.calibrate import run_calibration as run_calibration
    from vla_robust.workflows.dry_run import run_dry_run as run_dry_run
    from vla_robust.workflows.export import run_export as run_export
    from vla_robust.workflows.fit.run import run_fit as run_fit
    from vla_robust.workflows.merge import run_merge as run_merge
else:
    # So that `import vla_robust` loads neither torch nor a simulator.
    __getattr__, __all__ = on_first_use(__name__)
