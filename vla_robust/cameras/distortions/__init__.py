"""One family of random distortions, in the manner of PRIME (Modas et al., arXiv 2112.13547)."""

from vla_robust.cameras.distortions.family import distort as distort
