"""Real signals to a real process. `test_run.py` covers the places in an epoch from which a run resumes."""

from functools import partial
from signal import SIGINT, SIGKILL, SIGTERM

import pytest

from tests.commands import run_command
from tests.jobs import run_job, send_signals
from vla_robust.policies import describe_policy


@pytest.mark.slow
def test_a_run_that_meets_every_signal_ends_with_the_weights_of_an_unbroken_one(saved, tmp_path):
    given = ["recipe=combined", f"policy={saved['pocket']}", f"data={saved['image']}", "evaluate=false"]
    given += ["trainer.max_steps=6", "trainer.batch_size=2", "trainer.accumulate_grad_batches=4"]
    given += ["trainer.accelerator=cpu"]
    run_command("fit", *given, "output=unbroken", cwd=tmp_path)

    def attempt(numbers, step, status, *more):
        prepare = [partial(send_signals, numbers, step, [0])]
        options = {"cwd": tmp_path, "size": 1, "prepare": prepare, "status": status}
        (printed,) = run_job("fit", *given, "output=broken", *more, **options)
        assert "Traceback" not in printed
        assert (tmp_path / "broken/policy").exists() == (status == 0)
        return printed

    # The worker is signalled too, and has not yet read all of the step's batches.
    from_disk = ["trainer.memory_gb=0", "trainer.workers=1"]
    assert "Saved step 1" in attempt([SIGTERM], 1, 143, *from_disk)
    printed = attempt([SIGINT], 2, 130, *from_disk)
    assert "Saved step 2" in printed and "The same command resumes" in printed
    assert "Saved step" not in attempt([SIGINT, SIGINT], 4, 130)
    assert "step 3/6" in attempt([SIGKILL], 5, -SIGKILL, "trainer.checkpoint_every=4")
    printed = attempt([SIGTERM], 6, 143)
    assert "step 4/6" not in printed and "Saved step 6" in printed
    attempt([], 0, 0)
    assert len({describe_policy(tmp_path / name / "policy").hash for name in ("broken", "unbroken")}) == 1
