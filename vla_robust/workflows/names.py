"""Refuses a mistyped fault, method or folder before torch is loaded. The workflows check the rest."""

from pathlib import Path
from typing import Any

from vla_robust.callbacks.files import method_files
from vla_robust.core.hub import hub_reference
from vla_robust.data.local import dataset_reference
from vla_robust.envs.catalogue import ENVIRONMENTS
from vla_robust.errors import InputError
from vla_robust.faults import CLEAN, make_faults
from vla_robust.policies.checkpoint.sources import find_policy, is_server
from vla_robust.workflows import merge_settings
from vla_robust.workflows.fit.faults import check_faults
from vla_robust.workflows.fit.settings import FitConfig
from vla_robust.workflows.settings import DryRunConfig, EvaluateConfig

POLICIES = ("policy", "policies", "weak_policy", "export")
DATASETS = ("data", "target", "other")
PATHS = {"calibration": "the output of `calibrate`", "picture": "an image file", "runs": "output folders"}


def check_names(config: Any) -> None:
    """`config` is any command's settings. The Hub is not asked about its names."""

    def given(*keys: str) -> list[str]:
        values = (getattr(config, key, None) for key in keys)
        return [each for value in values if value for each in ([value] if isinstance(value, str) else value)]

    merging = isinstance(config, merge_settings.MergeConfig)
    for entry in given("methods"):
        method_files(entry)
    for source in given(*merge_settings.POLICIES, "vectors") if merging else given(*POLICIES):
        if not hub_reference(source) and not is_server(source):
            find_policy(source)
    for source in () if merging else given(*DATASETS):
        dataset_reference(source)
    for key, wanted in PATHS.items():
        for path in given(key):
            if not Path(path).expanduser().exists():
                raise InputError(f"There is no {key.removesuffix('s')} {path}. Give {wanted}.")
    if isinstance(config, FitConfig):
        check_faults(config)
    elif isinstance(config, EvaluateConfig | DryRunConfig):
        faults = config.faults or [CLEAN], config.severity, config.schedule, config.fault_cameras
        make_faults(*faults)
        # Another package's environment may have to start a simulator to say which cameras it has.
        if (
            isinstance(config, EvaluateConfig)
            and not config.data
            and type(config.env) in ENVIRONMENTS.values()
        ):
            make_faults(*faults, config.env.describe().cameras)
