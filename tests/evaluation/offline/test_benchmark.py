import sys

import pytest
from scipy import stats

from benchmarks import offline
from vla_robust.envs.tabletop.config import TabletopConfig


def test_the_scores_are_those_of_a_count_by_hand():
    shifts, solved = [0.1, 0.5, 0.3, 0.9], [19, 8, 3, 0]
    outcomes = [{episode: episode < count for episode in range(20)} for count in solved]
    found = offline.rank_correlation([{0: shift, 1: shift} for shift in shifts], outcomes)
    assert found.startswith(f"{stats.spearmanr(shifts, solved).statistic:.2f} [")
    # Under each fault the shift picks restore, which is 5 points behind, and then 25.
    cells = [("frozen", "a"), ("restore", "a"), ("frozen", "b"), ("restore", "b")]
    one_less = {episode: episode < 18 for episode in range(20)}
    scores = offline.remedy_scores(
        {cell: {0: float(cell[0] == "frozen")} for cell in cells},
        dict(zip(cells, [outcomes[0], one_less, outcomes[1], outcomes[2]], strict=True)),
    )
    assert (scores["picked"], scores["frozen"]) == ([True, False], [True, True])


@pytest.mark.slow
def test_the_offline_benchmark_joins_a_recording_to_the_simulator(tmp_path, monkeypatch, capsys):
    small = offline.Subject(TabletopConfig(tasks=["red_on_tray"]), "fog:5", "fog:5", ("anchor",), 5, 2, 1)
    monkeypatch.setitem(offline.SUBJECTS, "tabletop", small)
    monkeypatch.setattr(offline, "DEAD", ["blackout_wrist", "delay_scene:2"])
    speed = ["--speed", "tabletop", f"{tmp_path}/tabletop_data", "--episodes", "1"]
    for arguments in (["--parts", "tabletop_replay", "tabletop_loop"], speed):
        monkeypatch.setattr(sys, "argv", ["offline.py", str(tmp_path), *arguments])
        offline.main()
    printed = capsys.readouterr().out
    assert "| tabletop | 3 | -" in printed and " of 1 |" in printed and "times that" in printed
