"""How well a monitor or a detector tells faulty episodes from clean ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from vla_robust.metrics.statistics import wilson
from vla_robust.reporting.replans import AROUND_ONSET, Replans, Traced, mean, quantile

ALARM = "_alarm"


def describe_alarms(replans: Replans, clean: Replans | None) -> Iterator[dict[str, Any]]:
    """An entry for each trace `<name>_alarm`. `clean` is the same method with no fault, or None."""
    failed = np.array([not episode.row["success"] for episode in replans.episodes])
    faulty, pairs = int(np.isfinite(replans.onsets).sum()), _pairs(replans, clean)
    for trace in (name for name in replans.names if name.endswith(ALARM)):
        name, first = trace.removesuffix(ALARM), replans.first(replans.flagged([trace]))
        alarmed = np.isin(np.arange(len(failed)), replans.episode[first])
        delays = replans.since_onset[first][np.isfinite(replans.since_onset[first])]
        low, high = wilson(len(first), len(failed))
        yield {
            "name": name,
            "episodes": len(failed),
            "rate": mean(alarmed),
            "low": low,
            "high": high,
            "early": int((delays < 0).sum()) / faulty if faulty else None,
            "caught": int((delays >= 0).sum()) / faulty if faulty else None,
            "delay": quantile(delays[delays >= 0]),
            "longest_delay": quantile(delays[delays >= 0], 1),
            "failures": int(failed.sum()),
            "failures_alarmed": mean(alarmed[failed]),
            "equal_length_rate": mean(_peaks(pairs, trace)[0]),
            "auroc": auroc(*_peaks(pairs, f"{name}_score")),
        }


def alarm_curves(replans: Replans, clean: bool) -> Iterator[dict[str, Any]]:
    """For the gate and each alarm, the share of episodes in which it has fired by each replan.

    Replans count from the onset, in the episodes whose fault began, or with no fault from the start.
    """
    times = replans.index if clean else replans.since_onset
    episodes, known = (
        len(replans.onsets) if clean else int(np.isfinite(replans.onsets).sum()),
        np.isfinite(times),
    )
    for trace in (
        name for name in replans.names if episodes and (name.endswith(ALARM) or name == "gate_open")
    ):
        first = times[replans.first(replans.flagged([trace]) & known)]
        # To just past the last first alarm, after which the curve is flat.
        end = (
            times[known].max()
            if clean
            else min(times[known].max(), max(AROUND_ONSET[-1], first.max(initial=0) + 1))
        )
        span = range(int(max(times[known].min(), AROUND_ONSET[0])), int(end) + 1)
        points = [{"replan": time, "alarmed": int((first <= time).sum()) / episodes} for time in span]
        yield {
            "name": trace.removesuffix(ALARM).removesuffix("_open"),
            "episodes": episodes,
            "points": points,
        }


def auroc(faulty: np.ndarray, clean: np.ndarray) -> float | None:
    """The chance that a faulty score is above a clean one, with ties as half. NaN is no score."""
    faulty, clean = (scores[~np.isnan(scores)] for scores in (faulty, clean))
    if not len(faulty) or not len(clean):
        return None
    wins = stats.mannwhitneyu(faulty, clean, method="asymptotic").statistic
    return float(wins) / (len(faulty) * len(clean))


def _pairs(replans: Replans, clean: Replans | None) -> list[tuple[Traced, Traced]]:
    """Each episode with the clean one from the same start, if its fault began before that one ended."""
    twins = {episode.start: episode for episode in (clean.episodes if clean else ())}
    pairs = [(episode, twins[episode.start]) for episode in replans.episodes if episode.start in twins]
    return [(episode, twin) for episode, twin in pairs if episode.onset < twin.replans]


def _peaks(pairs: list[tuple[Traced, Traced]], name: str) -> np.ndarray:
    """The highest value on each side, 2 × pairs, over the replans that both have.

    A failure runs to the time limit, so over whole episodes any score would seem to notice it.
    """
    peaks = np.full((2, len(pairs)), np.nan)
    for place, pair in enumerate(pairs):
        length = min(episode.replans for episode in pair)
        for side, episode in enumerate(pair):
            if name in episode.traces:
                peaks[side, place] = np.fmax.reduce(episode.traces[name][:length])
    return peaks
