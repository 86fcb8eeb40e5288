"""Checks the installed LIBERO and finds its files, without its questions or its chatter."""

import io
import pickle
import re
import runpy
import zipfile
from contextlib import redirect_stdout
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType

import numpy as np

from vla_robust.errors import InputError

MUJOCO_VERSION = "3.3.2"
MESH_FOLDERS = (
    "articulated_objects",
    "scenes",
    "stable_hope_objects",
    "stable_scanned_objects",
    "textures",
    "turbosquid_objects",
)
FETCH_MESHES = "hf download lerobot/libero-assets --repo-type dataset --local-dir ~/.cache/libero/assets"


def library_versions() -> dict[str, str]:
    """The versions of the libraries that decide what an episode is."""
    try:
        versions = {name: metadata.version(name) for name in ("mujoco", "hf-libero", "robosuite")}
    except metadata.PackageNotFoundError as error:
        raise InputError(
            f"LIBERO needs the package {error.name}, which is not installed. "
            "Install the `libero` extra: pip install 'vla_robust[libero]'"
        ) from error
    if versions["mujoco"] != MUJOCO_VERSION:
        raise InputError(
            f"mujoco {versions['mujoco']} is installed, but LIBERO needs {MUJOCO_VERSION}: other releases "
            f"light its scenes or settle its objects differently. Run: pip install mujoco=={MUJOCO_VERSION}"
        )
    return versions


@cache
def import_libero() -> ModuleType:
    """Call it before any other import of LIBERO."""
    # LIBERO's first import asks a question unless its output is something other than a terminal.
    with redirect_stdout(io.StringIO()):
        from libero import libero

    return libero


@cache
def task_names(suite: str) -> list[str]:
    """In LIBERO's default order. Importing the package that lists them would import torch."""
    file = Path(str(import_libero().__file__)).parent / "benchmark" / "libero_suite_task_map.py"
    return runpy.run_path(str(file))["libero_task_map"][suite]


def instruction_of(task: str) -> str:
    return re.sub(r"^[A-Z_]+SCENE\d+_", "", task).replace("_", " ")


def task_file(suite: str, task: str) -> Path:
    return Path(import_libero().get_libero_path("bddl_files"), suite, f"{task}.bddl")


def load_initial_states(suite: str, task: str) -> np.ndarray:
    """A task's official initial states: one row of time, positions and velocities for each."""
    libero = import_libero()
    file = Path(libero.get_libero_path("init_states"), suite, f"{task}.pruned_init")
    if not file.exists():
        raise InputError(
            f"LIBERO's file {file} is missing. {libero.config_file} may point to another "
            "installation: delete it, and LIBERO will write a new one."
        )
    with zipfile.ZipFile(file) as saved:  # What `torch.save` makes of a NumPy array.
        return pickle.loads(saved.read(next(name for name in saved.namelist() if name.endswith("data.pkl"))))


def require_meshes() -> None:
    """Have LIBERO find its meshes, which it downloads on first use."""
    with redirect_stdout(io.StringIO()) as said:
        folder = Path(import_libero().get_assets_path())
    missing = [name for name in MESH_FOLDERS if not (folder / name).is_dir()]
    if missing:
        raise missing_meshes(said.getvalue().strip().rpartition("\n")[2] or f"{folder} lacks {missing[0]}")


def missing_meshes(cause: object) -> InputError:
    return InputError(f"LIBERO's meshes are missing or incomplete ({cause}). Fetch them with: {FETCH_MESHES}")
