"""A calibration's figures, in words."""

from collections.abc import Mapping
from typing import Any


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
    return text
