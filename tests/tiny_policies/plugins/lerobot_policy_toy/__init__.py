"""A LeRobot plugin that `vla_robust` knows nothing of. Its folder's parent goes on `sys.path`."""

from .configuration_toy import ToyConfig as ToyConfig
