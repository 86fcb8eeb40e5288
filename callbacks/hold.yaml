# Keeps the arm still while a camera is black or frozen.
- callback: vla_robust.callbacks:Hold
