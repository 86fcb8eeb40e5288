"""What Hydra's sweeps need of us, above all when a launcher sends the jobs to other processes."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import product
from pathlib import Path

from hydra import compose
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig

from vla_robust.errors import InputError


def asks_for_sweep(arguments: Sequence[str]) -> bool:
    return not {"-m", "--multirun", "hydra.mode=MULTIRUN"}.isdisjoint(arguments)


def check_launcher(arguments: Sequence[str]) -> None:
    chosen = next((each for each in arguments if each.startswith("hydra/launcher=submitit")), None)
    if chosen and find_spec("submitit") is None:
        raise InputError(f"{chosen} needs Hydra's launcher. Install the extra `vla_robust[slurm]`.")
    if chosen and not asks_for_sweep(arguments):
        raise InputError(f"Without -m, Hydra ignores {chosen} and runs the job right here. Add -m.")


def in_sweep() -> bool:
    return HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN


def was_submitted() -> bool:
    """Whether this is a job that a launcher gave a process of its own."""
    return in_sweep() and HydraConfig.get().runtime.choices["hydra/launcher"] != "basic"


def check_sweep_has_one_rank() -> None:
    from vla_robust.core.ranks import find_ranks

    if in_sweep() and not was_submitted() and find_ranks().size > 1:
        raise InputError(
            "The ranks of one job connect only once, so they cannot run a sweep. Start a job for each "
            "run, or give -m a launcher: hydra/launcher=submitit_slurm."
        )


def note_policy(policy: Path) -> None:
    """Leave word of a job's policy for the process that began the sweep, which may be on another machine."""
    if in_sweep():
        folder = Path(HydraConfig.get().sweep.dir)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{HydraConfig.get().job.num}.policy").write_text(str(policy.resolve()), encoding="utf-8")


def noted_policies(config: DictConfig) -> list[Path]:
    """In the order of the jobs. Each note is read once."""
    notes = sorted(Path(config.hydra.sweep.dir).glob("*.policy"), key=lambda note: int(note.stem))
    policies = [Path(note.read_text(encoding="utf-8")) for note in notes]
    for note in notes:
        note.unlink()
    return policies


def sweep_jobs(config: DictConfig, name: str) -> Iterator[DictConfig]:
    """The config of each job. A setting that a sweeper plugin draws from a range stays at its default."""
    parser = OverridesParser.create(GlobalHydra.instance().config_loader())
    choices = [
        [f"{each.get_key_element()}={value}" for value in each.sweep_string_iterator()]
        if each.is_sweep_override()
        else [str(each.input_line)]
        for each in parser.parse_overrides(list(config.hydra.overrides.task))
        if not each.is_interval_sweep()
    ]
    for overrides in product(*choices):
        yield compose(name, list(overrides))
