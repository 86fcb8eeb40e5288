"""How well a monitor or a detector tells faulty episodes from clean ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from vla_robust.metrics.statistics import wilson
from vla_robust.reporting.replans import Replans, mean, quantile

ALARM = "_alarm"


def describe_alarms(replans: Replans, clean: Replans | None) -> Iterator[dict[str, Any]]:
    """An entry for each trace `<name>_alarm`. `clean` is the same arm's clean episodes, for the AUROC."""
    for trace in (name for name in replans.names if name.endswith(ALARM)):
        name, raised = trace.removesuffix(ALARM), replans.flagged([trace])
        alarmed = np.isin(np.arange(len(replans.episodes)), replans.episode[raised])
        failed = np.array([not episode.row["success"] for episode in replans.episodes])
        faulty = np.isfinite(replans.onsets)
        delays = replans.since_onset[replans.first(raised & (replans.since_onset >= 0))]
        early = replans.first(raised & (replans.since_onset < 0) & faulty[replans.episode])
        low, high = wilson(int(alarmed.sum()), len(alarmed))
        score = f"{name}_score"
        yield {
            "name": name,
            "episodes": len(alarmed),
            "rate": mean(alarmed),
            "low": low,
            "high": high,
            "early": len(early) / faulty.sum() if faulty.any() else None,
            "caught": len(delays) / faulty.sum() if faulty.any() else None,
            "delay": quantile(delays),
            "longest_delay": quantile(delays, 1),
            "failures": int(failed.sum()),
            "failures_alarmed": mean(alarmed[failed]),
            "auroc": clean and auroc(_peaks(replans, score)[faulty], _peaks(clean, score)),
        }


def auroc(faulty: np.ndarray, clean: np.ndarray) -> float | None:
    """The chance that a faulty score is above a clean one, with ties as half. NaN is no score."""
    faulty, clean = (scores[~np.isnan(scores)] for scores in (faulty, clean))
    if not len(faulty) or not len(clean):
        return None
    return float(stats.mannwhitneyu(faulty, clean, method="asymptotic").statistic) / (
        len(faulty) * len(clean)
    )


def _peaks(replans: Replans, name: str) -> np.ndarray:
    peaks = np.full(len(replans.episodes), np.nan)
    np.fmax.at(peaks, replans.episode, replans[name])
    return peaks
