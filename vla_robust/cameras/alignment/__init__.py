"""Finds how a fixed camera has moved since a recording, from its pixels alone."""

from vla_robust.cameras.alignment.placement import Placement as Placement
from vla_robust.cameras.alignment.reference import Reference as Reference
from vla_robust.cameras.alignment.tracker import Tracker as Tracker
