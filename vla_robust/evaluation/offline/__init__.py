"""Evaluation on a recording, with no simulator: how far faults shift the actions of a policy."""
