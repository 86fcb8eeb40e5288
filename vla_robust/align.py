"""Say how far each fixed camera has moved since a recording, and which way to turn it back.

python -m vla_robust.align data=me/demos live=0               # a camera, while you adjust it
python -m vla_robust.align data=me/demos picture=now.jpg
python -m vla_robust.align data=me/demos other=me/today
python -m vla_robust.align data=me/demos                      # where did it move in this dataset?

The exit status is 0 if every camera is in place, 1 if not, and 2 for bad input.
"""

import sys

from vla_robust.cli.launch import launch
from vla_robust.cli.sweeps import in_sweep
from vla_robust.core.imports import heavy_imports
from vla_robust.workflows.names import check_names
from vla_robust.workflows.output import Output
from vla_robust.workflows.settings import AlignConfig


def main(config: AlignConfig) -> bool:
    with heavy_imports():
        check_names(config)
        from vla_robust.workflows.align.run import align

    result = align(config, Output.of(config, "align", in_sweep()).path)
    print(*(finding.message for finding in result.findings), f"Overlay: {result.overlay}", sep="\n")
    return result.in_place


if __name__ == "__main__":
    in_place: list[bool] = []
    launch(lambda config: in_place.append(main(config)), AlignConfig, __doc__)
    sys.exit(0 if all(in_place) else 1)
