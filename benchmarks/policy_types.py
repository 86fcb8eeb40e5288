"""Prints the table of docs/policies.md: `python -m benchmarks.policy_types [TYPE ...]`, from a checkout.

Each of LeRobot's policy types is built at tiny size, run beside LeRobot's own loop, trained and merged.
"""

import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from lerobot.configs import PreTrainedConfig

from tests.tiny_policies import tiny_dataset
from tests.tiny_policies.catalogue import NO_TRAINING, TYPES, try_type

NOT_RUN = {
    "flux3": "Its video encoder needs NATTEN, a CUDA extension",
    "g05": "It is built from the model config, tokenizer and action codec of a released checkpoint",
    "praxis": "It is built from a released checkpoint's model config, Wan2.2's VAE and Qwen3.5-2B",
    "wall_x": "It needs the package qwen-vl-utils and a base checkpoint, x-square-robot/wall-oss-flow",
}
NOTES = {
    "fastwam": "In bf16, LeRobot cannot run it on a CPU",
    "fineart_vla": "Without its text and FAST losses",
    "lawam": "With its VLM in fp32. Otherwise LeRobot cannot run it on a CPU",
    "pi0_fast": "With a stand-in for the FAST tokenizer, which is [remote code](#remote-code)",
    "tdmpc": "LeRobot runs it only if its camera is `observation.image`",
} | NO_TRAINING
WAYS = {"Direct": "chunks", "Postprocessed": "chunks", "Replayed": "queues", "Stepwise": "single steps"}
HEADER = "| Type | Runs by | Actions | `noise` | `batching` | Trains and merges | Note |\n" + "|---" * 7 + "|"
EQUAL = 1e-5


def lerobot_types() -> list[str]:
    choices = PreTrainedConfig.get_known_choices()
    return sorted(name for name in choices if choices[name].__module__.startswith("lerobot.policies."))


def row(name: str, root: Path, data: Path) -> str:
    if name not in TYPES:
        return f"| `{name}` | | Not run | | | | {NOT_RUN[name]} |"
    trial = try_type(name, root, data)
    actions = "Equal" if trial.difference < EQUAL else f"Differ by {trial.difference:.2g}"
    trains = "No loss" if "loss" not in trial.capabilities else "Not run"
    cells = [
        f"`{name}`",
        WAYS.get(trial.way, "its family"),
        actions if trial.sees else "Inconclusive",
        *("Yes" if each in trial.capabilities else "No" for each in ("noise", "batching")),
        {True: "Yes", False: "Failed", None: trains}[trial.trained],
        NOTES.get(name, ""),
    ]
    return f"| {' | '.join(cells)} |".replace("  |", " |")


def main() -> None:
    print(HEADER)
    with tempfile.TemporaryDirectory() as folder:
        data = tiny_dataset(Path(folder, "data"), lengths=[44])
        for name in sys.argv[1:] or lerobot_types():
            with redirect_stdout(sys.stderr):
                line = row(name, Path(folder), data)
            print(line, flush=True)


if __name__ == "__main__":
    main()
