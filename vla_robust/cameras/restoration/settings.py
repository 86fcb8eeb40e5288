"""How `calibrate` trains the network of `restore`. Importing this loads no torch."""

from dataclasses import dataclass

from vla_robust.core.numbers import check_integers, check_positive, check_range, flag

STEPS = 3000


@dataclass
class RestoreSettings:
    """Attributes:
    steps: None takes a shipped restorer as it is if it suits the frames, and else trains for 3,000 steps.
    batch_size: frames in a step. None means 32 small ones, down to 4 at 640 × 480.
    lr: the peak learning rate, for a batch of 32 or more. It falls with the square root of a smaller one.
    feature_weight: how much the distance between the policy's visual features counts, beside the pixels'.
    scratch: start from random weights, and not from the shipped restorer of the nearest frame size.
    """

    steps: int | None = None
    batch_size: int | None = None
    lr: float = 4e-3
    feature_weight: float = 0.0
    scratch: bool = False

    def __post_init__(self) -> None:
        check_integers(self, steps=(1, 10**7), batch_size=(1, 4096))
        check_positive("restore.lr", self.lr)
        check_range("restore.feature_weight", self.feature_weight, 0)
        flag("restore.scratch", self.scratch)
