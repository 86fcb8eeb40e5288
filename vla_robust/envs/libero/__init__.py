"""LIBERO, bit for bit as LeRobot runs it. Nothing here imports torch, so its processes stay light."""
