"""`stop_early`, with made-up outcomes in the place of the simulator's."""

import random
from collections import Counter

import pytest

from tests.commands import read_rows
from vla_robust import run_benchmark
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.errors import InputError
from vla_robust.evaluation.workers.pool import Pool
from vla_robust.metrics.statistics import wilson

RUN = {
    "env": TabletopConfig(tasks=["red_on_tray", "green_on_mat"], max_steps=1),
    "methods": {"base": "frozen", "good": "frozen", "alike": "frozen"},
    "faults": ["blackout_wrist"],
    "clips": 0,
    "stop_early": True,
}


@pytest.fixture
def finishing(monkeypatch):
    """Episodes end in the order that `seed` draws, and the run is killed after `most` of them."""
    run, real = Pool.run, []

    def arrange(seed, most=None):
        ended = []

        def shuffled(pool, jobs):
            real.extend([] if real else run(pool, jobs[:1]))
            for job in random.Random(seed).sample(jobs, len(jobs)):
                if len(ended) == most:
                    raise KeyboardInterrupt
                ended.append(job)
                won = random.Random(str(job.key)).random() < (0.95 if job.labels[1] == "good" else 0.2)
                row = dict(zip(("policy", "method", "fault", "task", "episode"), job.key, strict=True))
                yield job, real[0][1] | row | {"success": won, "progress": float(won)}

        monkeypatch.setattr(Pool, "run", shuffled)
        return ended

    return arrange


def test_a_settled_method_stops_at_the_same_episode_in_any_order_and_after_a_kill(finishing, tmp_path):
    finishing(0)
    summary = run_benchmark(**RUN, episodes=44, output=tmp_path / "whole")
    counts = Counter(row["method"] for row in read_rows(tmp_path / "whole"))
    assert counts["good"] <= 20 and counts["base"] == counts["alike"] == 44
    assert [entry["verdict"] for entry in summary["sequential"]] == ["better", "go on"]
    assert summary["finished"] and summary["anytime"] and "partner" not in str(summary["notes"])
    good = summary["cells"][1]
    assert good["low"] < wilson(good["successes"], good["episodes"])[0]

    finishing(1, most=37)
    with pytest.raises(KeyboardInterrupt):
        run_benchmark(**RUN, episodes=14, output=tmp_path / "broken")
    finishing(2)
    run_benchmark(**RUN, episodes=44, output=tmp_path / "broken")
    assert read_rows(tmp_path / "broken") == read_rows(tmp_path / "whole")


def test_a_stopped_run_stays_stopped_until_the_rule_is_dropped(finishing, tmp_path):
    given = RUN | {"methods": {"base": "frozen", "good": "frozen"}, "episodes": 30, "output": tmp_path}
    first = finishing(0)
    run_benchmark(**given)
    again = finishing(0)
    assert run_benchmark(**given)["finished"] and not again and len(first) < 60
    assert not run_benchmark(**given | {"stop_early": False})["anytime"]
    assert len(first) + len(again) == 60


def test_one_variant_has_nothing_to_settle(tmp_path):
    with pytest.raises(InputError, match="second policy or method"):
        run_benchmark(**RUN | {"methods": ["frozen"]}, output=tmp_path / "run")
    assert not (tmp_path / "run").exists()
