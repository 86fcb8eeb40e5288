"""A calibration's figures, and whether two runs gave a method the same one."""

from collections.abc import Mapping
from typing import Any

from vla_robust.records.runs import Run


def describe_calibration(described: Mapping[str, Any]) -> str:
    """`described` is from `Calibration.describe`."""
    episodes, names = described["origin"]["episodes"], ", ".join(described["figures"])
    text = f"Calibrated on {episodes} nominal episodes: {names}."
    if gate := described["figures"].get("gate"):
        low, high = gate["false_alarm_interval"]
        text += (
            f" The gate's threshold is {gate['threshold']:.3g}. Its false-alarm rate is "
            f"{gate['false_alarm_rate']:.0%} [{low:.0%}, {high:.0%}]: it opens in {gate['false_alarms']} "
            f"of {gate['episodes']} episodes that were held out from its fit."
        )
    if restorer := described["figures"].get("restorer"):
        start = f"the shipped {restorer['start']} restorer" if restorer["start"] else "random weights"
        how = (
            f"was trained for {restorer['steps']:,} steps from {start}"
            if restorer["steps"]
            else f"is {start}"
        )
        gains = ", ".join(f"{gain:.1f} dB on {name}" for name, gain in restorer["gains"].items())
        text += f" The network of restore {how}. Under random distortions it gains {gains}."
    for name, count in described["figures"].get("camera_views", {}).get("views", {}).items():
        if count != 1:
            text += (
                f" The {name} camera moved between episodes, and realign accepts each of its {count} views."
                if count
                else f" The view of the {name} camera keeps changing, so realign leaves it alone."
            )
    for name, figures in described["figures"].items():
        if "successful_episodes" in figures:
            text += (
                f" The threshold of {name} comes from the {figures['successful_episodes']} that succeeded."
            )
    return text


def gate_figures(run: Run, policy: str) -> dict[str, Any]:
    return run.calibrations.get(policy, {}).get("figures", {}).get("gate", {})


def other_inputs(first: Run, second: Run, policy: str) -> list[str]:
    """Which of the calibration and the weak policy differ for a method that both runs have.

    A run holds only what its methods need, so that method cannot have used what either run lacks.
    """
    found = []
    ours, theirs = (run.calibrations.get(policy) for run in (first, second))
    if ours and theirs:
        shared = ours["figures"].keys() & theirs["figures"].keys()
        # How many episodes a calibration takes depends on which statistics it holds.
        origins = [described["origin"] | {"episodes": None} for described in (ours, theirs)]
        if shared and (
            any(ours["figures"][name] != theirs["figures"][name] for name in shared)
            or origins[0] != origins[1]
            or first.settings.get("calibration") != second.settings.get("calibration")
        ):
            found.append("calibration")
    weak = [run.settings["policies"][policy].get("weak_policy") for run in (first, second)]
    if all(weak) and weak[0] != weak[1]:
        found.append("weak_policy")
    return found
