"""Stack online adapters in a Trainer, and test the shipped policy under blur."""

from lightning import Trainer

from vla_robust import RolloutModule
from vla_robust.callbacks import SALT, ActMAD

rollouts = RolloutModule(policy="tabletop", faults=["clean", "gaussian_blur"], episodes=2)
(results,) = Trainer(callbacks=[ActMAD(), SALT()], logger=False).test(rollouts, verbose=False)

print("Success under blur:", results["robustness/ActMAD+SALT/gaussian_blur/success"])
for row in rollouts.rows:
    print(f"{row['task']}, {row['fault']}: {sum(row['traces']['updated']):.0f} updates")
