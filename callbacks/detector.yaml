# Reports black and frozen cameras, and changes nothing.
- callback: vla_robust.callbacks:CameraDetector
