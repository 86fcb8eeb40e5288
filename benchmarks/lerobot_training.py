"""Train LeRobot's own policies with plain `lerobot-train`, on a scripted expert's demonstrations.

    python benchmarks/lerobot_training.py diffusion outputs/lerobot --device cuda
    python benchmarks/lerobot_training.py act outputs/lerobot --device cuda

The first is a Diffusion Policy for PushT, and the second an ACT for one task of the tabletop. The policy goes
to FOLDER/NAME, with its weights stored in half precision. The same command resumes. Nothing is uploaded.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Subject:
    env: tuple[str, ...]
    episodes: int
    recording: str
    """The other settings of `collect`."""
    steps: int
    batch: int
    rate: float
    model: str
    """LeRobot's `--policy.*` settings that differ from its defaults."""


SUBJECTS = {
    # A network that predicts the actions, at few noise levels, is precise far sooner than one that predicts
    # the noise. The ends of the episodes, which LeRobot drops by default, hold the pushes that succeed.
    "diffusion": Subject(
        env=("env=pusht",),
        episodes=1000,
        recording="push_rate=0.05",
        steps=8000,
        batch=160,
        rate=1e-3,
        model="horizon=16 n_action_steps=8 down_dims=[128,256] diffusion_step_embed_dim=32 "
        "noise_scheduler_type=DDIM num_train_timesteps=5 prediction_type=sample "
        "spatial_softmax_num_keypoints=64 drop_n_last_frames=0 do_mask_loss_for_padding=true",
    ),
    # The expert has one style, so ACT's variational encoder would have nothing to learn. Without the extra
    # steps, the release is only the last frame of each episode, and ACT never lets go of the cube.
    "act": Subject(
        env=("env=tabletop", "env.tasks=[red_on_tray]"),
        episodes=300,
        recording="extra_steps=12",
        steps=2500,
        batch=96,
        rate=4e-4,
        model="chunk_size=16 n_action_steps=4 dim_model=128 n_heads=4 dim_feedforward=512 n_encoder_layers=2 "
        "pre_norm=true use_vae=false dropout=0",
    ),
}


def run(*command: object, seconds: float | None = None) -> None:
    words = [sys.executable, "-m", *map(str, command)]
    print(shlex.join(words), flush=True)
    with suppress(subprocess.TimeoutExpired):
        subprocess.run(words, check=True, timeout=seconds, env={"OMP_NUM_THREADS": "1", **os.environ})


def collect(name: str, folder: Path, workers: int, episodes: int | None = None, seed: int = 0) -> Path:
    subject, data = SUBJECTS[name], folder / f"{name}_data"
    settings = f"episodes={episodes or subject.episodes} {subject.recording} seed={seed}"
    run("vla_robust.collect", *subject.env, *settings.split(), f"workers={workers}", f"output={data}")
    return data


def training_flags(arguments: argparse.Namespace, data: Path, output: Path) -> list[str]:
    subject = SUBJECTS[arguments.name]
    steps = arguments.steps or subject.steps
    model = f"type={arguments.name} pretrained_backbone_weights=null {subject.model}".split()
    flags = [f"policy.{flag}" for flag in ([f"path={arguments.start}"] if arguments.start else model)]
    flags += [f"dataset.root={data}", f"output_dir={output}"]
    # Forked loaders start at once, where LeRobot's spawned ones each import it again, one after the other.
    return flags + (
        f"dataset.repo_id=local/{arguments.name} policy.push_to_hub=false trackio.enable=false "
        f"steps={steps} batch_size={arguments.batch or subject.batch} seed={arguments.seed} "
        "use_policy_training_preset=false optimizer.type=adamw optimizer.fused=true "
        f"optimizer.lr={arguments.rate or subject.rate} optimizer.betas=[0.9,0.98] "
        "optimizer.grad_clip_norm=1 "
        f"scheduler.type=cosine_annealing_with_warmup scheduler.num_warmup_steps={steps // 25} "
        f"ema.type=warmup ema.max_decay=0.99 save_freq=500 log_freq={max(1, steps // 30)} "
        "dataloader_multiprocessing_context=fork prefetch_factor=2"
    ).split(" ")


def train(arguments: argparse.Namespace, data: Path) -> Path:
    """The folder of the last checkpoint."""
    output = arguments.folder / f"{arguments.name}_training"
    last = output / "checkpoints" / "last"
    if last.exists():
        flags = ["resume=true", f"config_path={last / 'pretrained_model' / 'train_config.json'}"]
    else:
        shutil.rmtree(output, ignore_errors=True)  # LeRobot refuses a folder without a whole checkpoint.
        flags = training_flags(arguments, data, output)
    flags += [f"policy.device={arguments.device}", f"num_workers={arguments.workers}"]
    run("lerobot.scripts.lerobot_train", *(f"--{flag}" for flag in flags), seconds=arguments.seconds)
    return last.resolve(strict=True)


def store_in_half(source: Path, target: Path) -> None:
    """Batch norms' statistics stay whole: a variance can lie outside half precision's range."""
    import numpy as np
    from safetensors.numpy import load_file, save_file

    shutil.copytree(source, target, dirs_exist_ok=True)
    weights = load_file(source / "model.safetensors")
    halved = {key: each.astype(np.float16) for key, each in weights.items() if each.ndim > 1}
    save_file(weights | halved, target / "model.safetensors", {"format": "pt"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=SUBJECTS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=2, help="processes that collect, and then load")
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--rate", type=float)
    parser.add_argument("--seed", type=int, default=0, help="of the demonstrations and of the training")
    parser.add_argument("--start", type=Path, help="a trained policy to continue from")
    parser.add_argument("--seconds", type=float, help="stop at the last checkpoint within this time")
    arguments = parser.parse_args()
    data = collect(arguments.name, arguments.folder, arguments.workers, arguments.episodes, arguments.seed)
    checkpoint = train(arguments, data)
    store_in_half(checkpoint / "pretrained_model_ema", arguments.folder / arguments.name)
    print(f"Policy, after {int(checkpoint.name)} steps: {arguments.folder / arguments.name}")


if __name__ == "__main__":
    main()
