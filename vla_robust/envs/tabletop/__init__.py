"""The embedded environment: a jointed arm, three cubes, two distractors and five tasks."""
