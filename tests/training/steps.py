"""Short runs under a plain Trainer, and what the model is given in them."""

from lightning import Trainer

from vla_robust.training import Demonstrations


def trainer(**options):
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    return Trainer(accelerator="cpu", **quiet | options)


def fit(module, data, batch_size=4, **options):
    trainer(**options).fit(module, Demonstrations(data, module.policy, batch_size=batch_size))


def record_inputs(policy):
    """The list that gets each batch, noise and time as the LeRobot policy does: after normalisation."""
    calls = []
    policy.lerobot.register_forward_pre_hook(
        lambda _, args, draws: calls.append(args[0] | draws), with_kwargs=True
    )
    return calls
