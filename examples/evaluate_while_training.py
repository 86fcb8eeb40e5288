"""Keep the most robust checkpoint of a plain LightningModule that knows nothing of vla_robust.

python examples/evaluate_while_training.py POLICY_FOLDER TABLETOP_DATASET
"""

import sys

import torch
from lerobot.datasets import LeRobotDataset
from lerobot.policies import make_pre_post_processors
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

from vla_robust import RobustnessEval
from vla_robust.callbacks import SALT
from vla_robust.policies.builtin.modeling_pocket import PocketPolicy


class Imitation(LightningModule):
    def __init__(self, policy, preprocessor):
        super().__init__()
        self.policy, self.preprocessor = policy.train(), preprocessor

    def training_step(self, batch):
        batch = self.transfer_batch_to_device(self.preprocessor(batch), self.device, 0)
        return self.policy(batch)[0]

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-5)


folder, data = sys.argv[1:]
policy = PocketPolicy.from_pretrained(folder, strict=True)
processors = make_pre_post_processors(policy.config, folder)
chunk = {"action": [step / 20 for step in range(policy.config.chunk_size)]}
dataset = LeRobotDataset("local/demonstrations", data, delta_timestamps=chunk, video_backend="pyav")

robustness = RobustnessEval(
    policy=policy,
    processors=processors,
    env="tabletop",
    faults=["clean", "gaussian_blur"],
    methods=["frozen", SALT()],
    episodes=2,
)
best = ModelCheckpoint("outputs/best", monitor="robustness/SALT/gaussian_blur/success", mode="max")
trainer = Trainer(max_steps=5, callbacks=[robustness, best], logger=False)
trainer.fit(Imitation(policy, processors[0]), DataLoader(dataset, batch_size=8, shuffle=True))
print(f"{best.best_model_path} succeeds in {best.best_model_score:.0%} of blurred episodes.")
