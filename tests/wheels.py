"""Builds the package as others get it, and installs it where the checkout cannot be imported."""

import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
SHIPPED = {
    "vla_robust": "vla_robust",
    "recipes": "vla_robust/recipe_yaml",
    "presets": "vla_robust/preset_yaml",
    "callbacks": "vla_robust/callbacks_yaml",
    "checkpoints": "vla_robust/shipped",
}


def build_wheel(source):
    """Built from the source distribution, so that a file missing from either shows."""
    for folder in SHIPPED:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation"], cwd=source, check=True, capture_output=True
    )
    return next(source.glob("dist/*.whl"))


def install_wheel(wheel, folder):
    """The Python of a new environment, which borrows this one's libraries and has `tests` for its helpers.

    Python does not follow the .pth files of a borrowed folder, so the editable install is not among them.
    """
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    zipfile.ZipFile(wheel).extractall(packages)
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    (packages / "tests").symlink_to(ROOT / "tests")
    return folder / "bin/python"
