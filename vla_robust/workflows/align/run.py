"""`vla_robust.run_align`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from vla_robust.cameras.alignment import Reference, Tracker
from vla_robust.core.rig import fixed_cameras, select_cameras, short_name
from vla_robust.data.source import DatasetSource, open_dataset
from vla_robust.data.views import learn_references
from vla_robust.errors import InputError, first_line
from vla_robust.policies.cameras import match_cameras
from vla_robust.workflows.align import episodes, live
from vla_robust.workflows.align.findings import (
    FINDINGS,
    Alignment,
    Sighting,
    check_proportions,
    fitted,
    write_findings,
)
from vla_robust.workflows.output import Output
from vla_robust.workflows.parsing import make_config
from vla_robust.workflows.settings import AlignConfig


def run_align(data: str | Path, *, output: str | Path | None = None, **settings: Any) -> Alignment:
    """Find how each fixed camera has moved since the recording `data`. The result says if all are `in_place`.

    `settings` are the other fields of `AlignConfig`, such as `picture`, `other` or `live`.
    """
    config = make_config(AlignConfig, dict(settings, data=data, output=output))
    return align(config, Output.of(config, "align").path)


def align(config: AlignConfig, output: Path) -> Alignment:
    assert config.data is not None
    if output.exists() and not (output / FINDINGS).exists() and (output.is_file() or any(output.iterdir())):
        raise InputError(f"output={output} holds other files. Choose a new folder.")
    picture = None if config.picture is None else _read_picture(config.picture)
    dataset = open_dataset(config.data, config.data_keys)
    dataset.fetch()
    rig = {short_name(key): key for key in dataset.cameras}
    cameras, tolerance = _cameras(config, rig), config.tolerance
    shapes = {name: dataset.frame_shape(key) for name, key in cameras.items()}
    if config.live is not None:
        configs = {
            name: live.camera_config(name, _source(config.live, name, rig), shapes[name]) for name in cameras
        }
        with live.connected(configs) as opened:
            references = _references(dataset, cameras, True)
            trackers = {name: Tracker(each, longest_wait=1) for name, each in references.items()}
            return live.watch(opened, trackers, shapes, tolerance, config.seconds, output)
    if picture is not None:
        (name,) = cameras
        frame = fitted(picture, shapes[name], f"The picture {config.picture}")
        tracker = Tracker(_references(dataset, cameras, True)[name])
        tracker.update(frame)
        return write_findings([Sighting.of(name, tracker, frame, shapes[name], tolerance)], output)
    if config.other is not None:
        other = open_dataset(config.other, config.data_keys)
        other.fetch()
        keys = match_cameras(cameras, other.cameras, config.other_cameras, setting="other_cameras")
        for name, key in keys.items():
            check_proportions(other.frame_shape(key), shapes[name], f"A frame of {key} in {other}")
    sightings = []
    for name, reference in _references(dataset, cameras, config.cameras is not None).items():
        if config.other is None:
            sightings += episodes.changes(name, reference, dataset, cameras[name], tolerance)
        else:
            sightings += episodes.compare(name, reference, other, keys[name], shapes[name], tolerance)
    return write_findings(sightings, output)


def _cameras(config: AlignConfig, rig: Mapping[str, str]) -> dict[str, str]:
    """The name and the key of each camera to check."""
    names = fixed_cameras(rig) if config.cameras is None else select_cameras(config.cameras, rig)
    if _by_camera(config.live):
        # A whole --robot.cameras may be pasted, with its wrist cameras.
        given = select_cameras(config.live, rig, setting="camera in live:")
        for name in (name for name in names if name not in given):
            if config.cameras is not None:
                raise InputError(f"`cameras` names the {name} camera, and `live` does not. Add it to `live`.")
            print(f"The {name} camera is not in `live`, so it is not checked.")
        names = [name for name in names if name in given]
    elif len(names) > 1 and (config.live is not None or config.picture is not None):
        raise InputError(
            f"The recording has the cameras {', '.join(names)}. Say which this is: cameras={names[0]}."
        )
    if not names:
        raise InputError(
            "There is no fixed camera to check, and a wrist camera has no place of its own. "
            f"{config.data} has: {', '.join(rig) or 'no camera'}."
        )
    return {name: rig[name] for name in names}


def _by_camera(given: Any) -> bool:
    return isinstance(given, Mapping) and not {"type", "index_or_path"} & given.keys()


def _source(given: Any, name: str, rig: Mapping[str, str]) -> Any:
    """What `live` gives for this camera."""
    if not _by_camera(given):
        return given
    return next(source for word, source in given.items() if name in select_cameras([word], rig))


def _references(dataset: DatasetSource, cameras: Mapping[str, str], needed: bool) -> dict[str, Reference]:
    """A camera whose view keeps changing is skipped, unless it is `needed` or the only one."""
    references = learn_references(dataset, cameras, list(dataset.episodes))
    for name in cameras.keys() - references.keys():
        problem = (
            f"The view of the {name} camera is blank or keeps changing in {dataset}, as if it were not fixed"
        )
        if needed or not references:
            raise InputError(f"{problem}. Choose another with `cameras`.")
        print(f"{problem}, so it is not checked.")
    return references


def _read_picture(file: str) -> np.ndarray:
    try:
        with Image.open(Path(file).expanduser()) as image:
            upright = ImageOps.exif_transpose(image)
            if upright.mode == "I;16":  # Pillow would clip it to white.
                upright = Image.fromarray((np.array(upright) >> 8).astype(np.uint8))
            return np.array(upright.convert("RGB"))
    except OSError as error:
        raise InputError(
            f"Cannot read picture={file} ({first_line(error)}). Give a PNG or JPEG file."
        ) from error
