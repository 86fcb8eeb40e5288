"""The two benchmarks of camera alignment, at small size."""

import pytest

from tests.cameras.alignment.scenes import episode, shifted
from tests.commands import read_rows

pytestmark = pytest.mark.slow


def test_the_footage_benchmark_recovers_its_warps(monkeypatch):
    from benchmarks import realign

    monkeypatch.setattr(realign, "TESTED", 1)
    episodes = [episode(number, shifted(move), realign.FRAMES) for number, move in enumerate((30, 0, 0))]
    _, tested, found, errors, clean, *_ = realign.measure(episodes)
    assert (tested, found, clean) == ("1 of 3", "9 of 9", "0 of 12") and float(errors.split()[0]) < 1


def test_the_moved_camera_benchmark_agrees_with_evaluate(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    from benchmarks import dart, moved_camera

    run_fit, small = dart.run_fit, {"trainer": {"max_steps": 2}, "demonstrations": {"episodes": 1}}
    for owner, name, value in [
        (dart, "DEMONSTRATED", dart.DEMONSTRATED[:1]),
        (dart, "EPISODES", 4),
        (dart, "SIDE_BY_SIDE", 2),
        *(
            (each, "run_fit", lambda *given, **more: run_fit(*given, **more | small))
            for each in (dart, moved_camera)
        ),
        (moved_camera, "VIEWS", ("view_medium",)),
    ]:
        monkeypatch.setattr(owner, name, value)
    moved_camera.write_tables(tmp_path, ["viewpoints"])
    assert "DART on `realign` − `realign` | 4 |" in (tmp_path / "viewpoints.md").read_text(encoding="utf-8")
    held_out, settings = dart.TabletopConfig(list(dart.TASKS)[1:]), {"episodes": 4, "clips": 0}
    settings |= {"calibration": str(moved_camera.calibration(tmp_path)), "output": tmp_path / "check"}
    dart.run_benchmark(None, held_out, ["realign"], ["view_medium"], **settings)
    ours = {key[2]: success for key, success in moved_camera.outcomes(tmp_path, "realign").items()}
    assert ours == {row["task"]: row["success"] for row in read_rows(tmp_path / "check")}
