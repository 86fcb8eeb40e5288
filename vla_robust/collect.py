"""Record an environment's scripted expert as a LeRobot dataset.

python -m vla_robust.collect episodes=50 output=demonstrations
"""

from dataclasses import fields

from vla_robust.cli.launch import launch
from vla_robust.cli.sweeps import in_sweep
from vla_robust.core.imports import heavy_imports
from vla_robust.envs.demonstrations import Recording
from vla_robust.workflows.output import Output
from vla_robust.workflows.settings import CollectConfig


def main(config: CollectConfig) -> None:
    config.env.describe()  # It refuses a wrong setting.
    with heavy_imports():
        from vla_robust.envs.recording import record, recording_manifest

    recording = Recording(**{field.name: getattr(config, field.name) for field in fields(Recording)})
    manifest = recording_manifest(config.env, recording)
    output = Output.of(config, "collect", in_sweep()).folder(manifest)
    print(f"Dataset: {record(config.env, recording, output, workers=config.workers)}")


if __name__ == "__main__":
    launch(main, CollectConfig, __doc__)
