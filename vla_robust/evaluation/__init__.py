"""Closed-loop evaluation: a run is arms × faults × episodes, and each episode becomes one stored row."""
