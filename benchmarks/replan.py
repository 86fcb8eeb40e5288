"""Times a replan on full-size SmolVLA: each method against LeRobot's plain `predict_action_chunk`.

    python benchmarks/replan.py [--repeats 3] [--threads N] [--device cpu]

The policies have the real architecture and random weights in fp32, which time as trained ones do. Only the
backbone's config and tokenizer are downloaded. Each round times every method once, so that a change in
the machine's load falls on all of them.
"""

import argparse
import statistics
import time
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies import make_pre_post_processors
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig
from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy

from vla_robust.callbacks import BID, SALT
from vla_robust.control import Calibration, Controller
from vla_robust.control.calibration import Origin
from vla_robust.control.replan import frame_batch, state_batch
from vla_robust.observation import ROLES, Observation
from vla_robust.policies.digest import weights_digest
from vla_robust.policies.live import find_live_policy

EXECUTED, SIZE = 8, 256
PLAIN = "predict_action_chunk"


def build(device):
    inputs = {
        f"observation.images.{role}": PolicyFeature(FeatureType.VISUAL, (3, SIZE, SIZE)) for role in ROLES
    }
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (8,))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (7,))}
    config = SmolVLAConfig(input_features=inputs, output_features=outputs, device=device)
    widths = {"observation.state": 8, "action": 7}
    stats = {key: {"mean": torch.zeros(width), "std": torch.ones(width)} for key, width in widths.items()}
    model = SmolVLAPolicy(config).float().to(device).eval()
    return find_live_policy(model, make_pre_post_processors(config, dataset_stats=stats))


def gate_that_never_opens(policy):
    """Scores are capped at 10. The work of scoring does not depend on the statistics' values."""
    gate = {"centre": 0.0, "scale": 1.0, "threshold": 10.0}
    origin = Origin(
        weights_digest(policy), policy.cameras, {role: [SIZE, SIZE, 3] for role in ROLES}, EXECUTED, 20, 0
    )
    return Calibration(
        origin, {"gate": {k: torch.tensor(v, device=policy.device) for k, v in gate.items()}}, {}
    )


def observe(rng):
    frames = {role: rng.integers(256, size=(SIZE, SIZE, 3), dtype=np.uint8) for role in ROLES}
    return Observation(rng.normal(size=8).astype(np.float32), frames, "put the bowl on the plate")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    policy, rng = build(options.device), np.random.default_rng(0)
    controllers = {
        "frozen": Controller(policy, EXECUTED),
        "SALT, gate closed": Controller(
            policy, EXECUTED, [SALT()], calibration=gate_that_never_opens(policy)
        ),
        "SALT, an update": Controller(policy, EXECUTED, [SALT(gate=False)]),
        "BID, with its weak policy": Controller(policy, EXECUTED, [BID()], weak_policy=deepcopy(policy)),
    }

    def timed(function, *arguments):
        wall, cpu = time.perf_counter(), time.process_time()
        function(*arguments)
        return time.perf_counter() - wall, time.process_time() - cpu

    def second_replan(controller, first, seen):
        """The first replan has no leftover, so it is run once for all methods, and not timed."""
        with controller:
            controller.reset(0)
            controller.replan = replace(first)
            controller.replan.chunk = first.chunk
            return timed(controller.act, seen)

    with Controller(policy, EXECUTED) as controller:
        controller.reset(0)
        controller.act(observe(rng))
        first = controller.replan
    times = {name: [] for name in (PLAIN, *controllers)}
    for _ in range(options.repeats):
        seen = observe(rng)
        batch = policy.preprocess(frame_batch(seen.frames), state_batch(seen), [seen.instruction])
        times[PLAIN].append(timed(lambda batch: policy.lerobot.predict_action_chunk(batch).cpu(), batch))
        for name, controller in controllers.items():
            times[name].append(second_replan(controller, first, seen))

    print(f"fp32 on {options.device}, {options.threads} threads; medians of {options.repeats} rounds")
    print(f"{'':28}{'wall s':>8}{'ratio':>7}{'CPU s':>8}{'ratio':>7}")
    medians = {name: [*map(statistics.median, zip(*pairs, strict=True))] for name, pairs in times.items()}
    for name, (wall, cpu) in medians.items():
        print(f"{name:28}{wall:8.2f}{wall / medians[PLAIN][0]:7.2f}{cpu:8.2f}{cpu / medians[PLAIN][1]:7.2f}")


if __name__ == "__main__":
    main()
