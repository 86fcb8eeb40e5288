"""Resolves a dataset's path or Hub name to a folder. Only a Hub name ever leads to a download."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import is_offline_mode, snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError, RevisionNotFoundError
from lerobot.datasets.dataset_metadata import CODEBASE_VERSION
from lerobot.utils.constants import HF_LEROBOT_HOME, HF_LEROBOT_HUB_CACHE

from vla_robust.data.local import dataset_reference
from vla_robust.errors import InputError, first_line


@dataclass(frozen=True)
class Location:
    root: Path
    repo: str | None = None
    """Its Hub name, if any. `root` is then a cached snapshot named by its commit, perhaps only of meta/."""

    def __str__(self) -> str:
        return self.repo or str(self.root)

    def download(self) -> None:
        """Download the rest of the commit whose metadata was read, even if its branch has moved since."""
        if self.repo is None:
            return
        try:
            _snapshot(self.repo, self.root.name)
        except Exception as error:  # The Hub client's errors share no base class with its transport's.
            advice = "Unset HF_HUB_OFFLINE" if is_offline_mode() else "Run again"
            raise InputError(
                f"Cannot download the dataset {self.repo} ({first_line(error)}). {advice} to continue."
            ) from error


def find_dataset(source: str | Path) -> Location:
    """A folder, `owner/name` in LeRobot's home folder, or else `owner/name[@revision]` on the Hub."""
    folder, reference = Path(source).expanduser().absolute(), dataset_reference(source)
    if reference is None:
        return Location(folder)
    repo, revision = reference
    if revision is None and (HF_LEROBOT_HOME / repo / "data").is_dir():
        return Location(HF_LEROBOT_HOME / repo)
    try:
        if revision is None:  # Like LeRobot, prefer the tag of the format's version.
            with suppress(RevisionNotFoundError, LocalEntryNotFoundError):
                return Location(_snapshot(repo, CODEBASE_VERSION, "meta/"), repo)
        return Location(_snapshot(repo, revision, "meta/"), repo)
    except Exception as error:
        advice = (
            "HF_HUB_OFFLINE is set, and it is not in the cache. Run once without that."
            if is_offline_mode()
            else "Check the spelling. For a private one, run `hf auth login`."
        )
        raise InputError(
            f"There is no dataset {str(source)!r}: the folder {folder} does not exist, and the Hub did not "
            f"give it either ({first_line(error)}). {advice}"
        ) from error


def _snapshot(repo: str, revision: str | None, pattern: str | None = None) -> Path:
    return Path(
        snapshot_download(
            repo,
            repo_type="dataset",
            revision=revision,
            cache_dir=HF_LEROBOT_HUB_CACHE,
            allow_patterns=pattern,
            local_files_only=is_offline_mode(),
        )
    )
