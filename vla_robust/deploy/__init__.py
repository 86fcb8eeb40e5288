"""Onto a real arm: the LeRobot plugin, its export and dry run, and the sheets of real trials."""
