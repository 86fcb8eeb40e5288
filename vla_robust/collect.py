"""Record an environment's scripted expert as a LeRobot dataset.

python -m vla_robust.collect episodes=50 output=demonstrations
"""

from dataclasses import fields

from vla_robust.cli.launch import launch, output_folder
from vla_robust.cli.schemas import CollectConfig
from vla_robust.envs.recording import Recording, record


def main(config: CollectConfig) -> None:
    recording = Recording(**{field.name: getattr(config, field.name) for field in fields(Recording)})
    print(f"Dataset: {record(config.env, recording, output_folder(config, 'collect'))}")


if __name__ == "__main__":
    launch(main, CollectConfig, __doc__)
