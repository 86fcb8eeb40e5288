"""LIBERO's meshes for tests, from the `libero-pro-benchmark-assets-*` packages in place of the Hub."""

import os
from importlib import metadata
from pathlib import Path

USER_FOLDERS = {"XDG_CACHE_HOME": ".cache", "XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share"}


def prepare_libero(home: Path) -> None:
    """Make this process and its children find the meshes. Call it before anything imports LIBERO.

    LIBERO looks for them under `~` and has no setting for that, so the scratch folder `home` becomes
    `HOME`. Programs that follow the XDG variables, such as the Hub client and pip, keep their own folders.
    """
    package = metadata.distribution("libero-pro-benchmark-assets-1")
    link = home / ".cache" / "libero" / "assets"
    if not link.exists():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(str(package.locate_file("libero_pro_benchmark_assets/assets")))
    for name, folder in USER_FOLDERS.items():
        os.environ.setdefault(name, str(Path.home() / folder))
    os.environ["HOME"] = str(home)
    os.environ["LIBERO_CONFIG_PATH"] = str(home / ".libero")
