"""Which folder a workflow writes to."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from vla_robust.core.files import Manifest, folder_for
from vla_robust.core.seeding import keyed_seed
from vla_robust.training.settings import FREE_TO_CHANGE

UNNAMED = ("output", "logger", "wandb", "timeout", "clips", "labels", *FREE_TO_CHANGE)
"""Settings that change no result, and so have no part in the name of a default output folder."""
PLUMBING = ("workflows.output", "workflows.parsing", "workflows.settings", "workflows.tracking")
"""Modules that change no result, and so have no part in the code that a manifest records."""


@dataclass(frozen=True)
class Output:
    path: Path
    automatic: bool
    """Whether the folder is named after the settings, and not by the user."""
    in_sweep: bool

    @classmethod
    def of(cls, config: Any, name: str, in_sweep: bool = False, left_out: Collection[str] = ()) -> Self:
        """By default the same settings resume, and others start afresh. So does each job of a sweep."""

        def named(values: dict[str, Any], section: str = "") -> dict[str, Any]:
            return {
                key: named(value, f"{section}{key}.") if isinstance(value, dict) else value
                for key, value in values.items()
                if key not in UNNAMED and f"{section}{key}" not in left_out
            }

        path, automatic = Path(config.output or "outputs").expanduser(), not config.output or in_sweep
        if automatic:
            path /= f"{name}-{keyed_seed(repr(named(asdict(config)))) % 16**6:06x}"
        return cls(path, automatic, in_sweep)

    def folder(self, manifest: Manifest | Callable[[Path], Manifest]) -> Path:
        """`path`, unless it is automatic and holds a run of other inputs or code: then the next one."""
        return folder_for(self.path, manifest) if self.automatic else self.path
