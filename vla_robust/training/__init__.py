"""Training on LeRobot datasets: LightningModules, a data module, and a whole run in one call."""

from typing import TYPE_CHECKING

from vla_robust.core.lazy import on_first_use

if TYPE_CHECKING:
    from vla_robust.training.blackout import Blackout as Blackout
    from vla_robust.training.blackout import BlackoutModule as BlackoutModule
    from vla_robust.training.corruptions import Corruptions as Corruptions
    from vla_robust.training.data import Demonstrations as Demonstrations
    from vla_robust.training.delayed import Delay as Delay
    from vla_robust.training.delayed import DelayedObservationModule as DelayedObservationModule
    from vla_robust.training.distortions import Distortions as Distortions
    from vla_robust.training.mixture import TrainingFault as TrainingFault
    from vla_robust.training.module import FinetuneModule as FinetuneModule
    from vla_robust.training.one_shot import OneShotModule as OneShotModule
    from vla_robust.training.patch_defence import PatchDefenceModule as PatchDefenceModule
    from vla_robust.training.patch_defence import dataset_patch as dataset_patch
    from vla_robust.training.plan import check_training as check_training
    from vla_robust.training.run import train as train
    from vla_robust.training.settings import TrainingSettings as TrainingSettings
else:
    # So that reading `settings` loads no torch.
    __getattr__, __all__ = on_first_use(__name__)
