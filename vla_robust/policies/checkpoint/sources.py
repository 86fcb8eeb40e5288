"""From what the user typed to a folder that holds a LeRobot policy."""

import re
from importlib.resources import files
from pathlib import Path

import huggingface_hub  # It loads its client on first use.

from vla_robust.core.hub import hub_reference
from vla_robust.errors import InputError, first_line

DEFAULT_POLICY = "tabletop"
CONFIG = "config.json"


def shipped_policies() -> dict[str, Path]:
    root = Path(str(files("vla_robust.shipped")))
    return {config.parent.name: config.parent for config in sorted(root.glob(f"*/{CONFIG}"))}


def is_server(source: object) -> bool:
    """Whether it is a policy server's address, or the YAML file that describes one."""
    text = str(source)
    is_file = text.lower().endswith((".yaml", ".yml")) and not Path(text).expanduser().is_dir()
    return is_file or text.lower().startswith(("ws://", "wss://"))


def find_policy(source: str | Path | None) -> Path:
    """The folder of a local policy, a shipped one or one on the Hub, which is downloaded. In that order."""
    shipped = shipped_policies()
    if source is None:
        source = DEFAULT_POLICY
    elif not str(source).strip():
        raise InputError("The policy is an empty string. Give a folder, a Hub name or a shipped policy.")
    elif (Path(source).expanduser() / CONFIG).is_file():
        return Path(source).expanduser().resolve()
    if isinstance(source, str) and source in shipped:
        return shipped[source]
    if is_server(source):
        raise InputError(
            f"The policy {source} is a server, which only `evaluate` can use, and `calibrate` in a "
            "simulator. Here, give a saved policy."
        )

    path = Path(source).expanduser().absolute()
    if path.exists():
        raise _not_a_policy(path)
    if found := re.fullmatch(r"(?:\w+://)?([\w.-]+:\d+)/?", str(source)):
        raise InputError(f"The policy {source} is no folder. If it is a server, write ws://{found[1]}.")
    missing = f"There is no policy {str(source)!r}: the folder {path} does not exist"
    reference = hub_reference(source)
    if reference is None:
        raise InputError(
            f"{missing}, and it is neither a Hub name (owner/name) nor a shipped policy "
            f"({', '.join(shipped) or 'none is installed'})."
        )
    folder = download_policy(*reference, missing)
    if not (folder / CONFIG).is_file():
        raise InputError(
            f"{source} on the Hub is not a LeRobot policy: it has no {CONFIG}. If it holds the checkpoints "
            f"of a training, name a step as in its folder checkpoints/, such as {reference[0]}@005000."
        )
    return folder


def download_policy(repo: str, revision: str | None, failure: str) -> Path:
    """The repository's root, or the training checkpoint whose step `revision` is.

    `lerobot-train` pushes each checkpoint to a sub-folder and tags the commit with the step. At that tag the
    root is empty, or holds the policy of an earlier run.
    """
    if revision and revision.isdigit():
        inside = f"checkpoints/{revision}/pretrained_model"
        folder = snapshot(repo, revision, failure, inside)
        if (folder / CONFIG).is_file():
            return folder
    return snapshot(repo, revision, failure)


def snapshot(repo: str, revision: str | None, failure: str, inside: str = "") -> Path:
    """One sub-folder, or all but the training checkpoints. `failure` begins the error's message."""
    try:
        root = huggingface_hub.snapshot_download(
            repo,
            revision=revision,
            allow_patterns=[f"{inside}/*"] if inside else None,
            ignore_patterns=None if inside else ["checkpoints/*", "training_state/*"],
        )
    except Exception as error:  # The Hub client's errors share no base class with its transport's.
        step = " A training step has its leading zeros, as in @005000." if inside else ""
        raise InputError(
            f"{failure}, and the Hub did not give it either ({first_line(error)}). "
            f"Check the spelling.{step} For a private repository, run `hf auth login`."
        ) from error
    return Path(root, inside)


def _not_a_policy(path: Path) -> InputError:
    if path.is_file():
        return InputError(
            f"The policy {path} is a file. Give the folder that holds {CONFIG} and the weights."
        )
    layouts = ("*", "checkpoints/last/pretrained_model", "checkpoints/*/pretrained_model")
    nested = [config.parent for layout in layouts for config in sorted(path.glob(f"{layout}/{CONFIG}"))]
    hint = f"Did you mean {nested[0]}?" if nested else "Give a folder that LeRobot or `fit` saved."
    return InputError(f"{path} is not a LeRobot policy: it has no {CONFIG}. {hint}")
