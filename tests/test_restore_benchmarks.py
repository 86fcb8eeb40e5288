import re
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import pasting, restore, restore_frames
from vla_robust.faults import make_faults

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("shape", [(64, 64, 3), (75, 121, 3)])
def test_each_new_fault_changes_a_frame_repeatably_and_keeps_its_format(shape):
    frame = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    faults = make_faults([ROOT / file for file in restore.NEW], schedule="start")
    assert len(faults) == 8
    for fault in faults:
        first, second = (restore_frames.struck(fault, frame, 0) for _ in range(2))
        assert first.shape == shape and np.array_equal(first, second) and not np.array_equal(first, frame)


@pytest.mark.parametrize("change", pasting.CHANGES.values())
def test_a_change_survives_unless_the_old_scene_is_drawn_over_it(tabletop, change):
    frame = tabletop.reset("red_on_tray", 0, 0).frames["wrist"]
    true = frame, change(frame, np.random.default_rng(1))
    dim = [each // 2 for each in true]
    assert pasting.survives(true, dim, true) and pasting.survives(true, dim, dim)
    assert pasting.survives(true, dim, (frame, frame)) is False
    assert pasting.survives(true, (frame, frame), true) is None


def test_a_pool_gives_the_share_of_the_lost_success_that_is_won_back(capsys):
    def cells(**counts):
        return {
            fault: {number: {"success": number < count} for number in range(100)}
            for fault, count in counts.items()
        }

    restore.print_pools(
        {"frozen": cells(a=20, b=60), "both": cells(a=90, b=70)}, {"All": ["a", "b"]}, clean=0.9
    )
    assert re.search(r"both \| 200 \| 80.0 \| \+40.0 .* 80% ", capsys.readouterr().out)


@pytest.mark.slow
def test_restores_benchmarks_make_their_runs_and_tables(tmp_path, monkeypatch, capsys):
    run_fit, small = restore.run_fit, {"trainer": {"max_steps": 2}, "demonstrations": {"episodes": 1}}
    monkeypatch.setattr(restore, "run_fit", lambda *given, **more: run_fit(*given, **more | small))
    monkeypatch.chdir(ROOT)
    for program, words in [
        (restore, "new_frozen new_both --episodes 1"),
        (restore_frames, "--episodes 4 --frames 1"),
    ]:
        monkeypatch.setattr(sys, "argv", ["benchmark", *words.split(), "--output", str(tmp_path)])
        program.main()
    text = capsys.readouterr().out
    assert (
        "| Fault | frozen | both |" in text
        and "| All 8 | both | 8 |" in text
        and "| tabletop wrist |" in text
    )
