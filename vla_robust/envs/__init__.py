"""Simulators behind one interface. Importing this package starts none of them."""

from vla_robust.envs import graphics as graphics  # It has to run before any import of mujoco.
