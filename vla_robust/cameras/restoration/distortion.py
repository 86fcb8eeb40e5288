"""Fits a linear model of a camera's degradation, and inverts it with one Kalman update per frequency band.

seen = h(f) · M · true + noise(f)          h: a gain for each frequency f; M: a colour matrix
true ≈ recalled + K(f) · (seen − h(f) · M · recalled)

`recalled` is the prior estimate of the clean frame, from `Memory.recall`. K is the Kalman gain.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vla_robust.cameras.restoration.spectrum import Spectrum

SLACK = 20.0
"""A residual of up to this many times its nominal variance is attributed to the scene, the rest to noise."""
ROUNDING = 0.1
"""The variance of rounding to whole grey levels, and so the least noise."""
GAIN_STEP = 0.5
"""The prior deviation of h between neighbouring bands, as a fraction of the overall gain."""
COLOUR_RIDGE, COLOUR_EVIDENCE = 0.05, 0.3
"""M stays the identity unless a fit cuts the residual by this fraction, as a wrong M recolours objects."""
MOST_VOTES = 30
"""A band's coefficients are far from independent, so only this many count toward M."""
_EYE = np.eye(3)


class Likeness(NamedTuple):
    """How well clean frames are recalled, by band: the error's variance, and the correlation."""

    variance: np.ndarray
    coherence: np.ndarray


@dataclass(frozen=True)
class Distortion:
    """`gains` is h by ring, `colours` is M, and `kalman_gain` is K, rings × 3 × 3."""

    spectrum: Spectrum
    gains: np.ndarray
    colours: np.ndarray
    kalman_gain: np.ndarray

    def restore(self, seen: np.ndarray, recalled: np.ndarray) -> np.ndarray:
        kalman_gain = self._spread(self.kalman_gain.transpose(1, 2, 0))
        return recalled + np.einsum("ijn,jn->in", kalman_gain, seen - self.apply(recalled))

    def apply(self, true: np.ndarray) -> np.ndarray:
        return self.colours.astype(np.float32) @ (self._spread(self.gains) * true)

    def _spread(self, by_ring: np.ndarray) -> np.ndarray:
        return by_ring.astype(np.float32).take(self.spectrum.ring_of, axis=-1)


class Moments:
    """The sufficient statistics of the least-squares fits: products of frame and recall, summed by ring."""

    def __init__(self, spectrum: Spectrum, seen: np.ndarray, recalled: np.ndarray) -> None:
        sums = spectrum.ring_products(np.concatenate([seen, recalled]))
        self.spectrum = spectrum
        self.seen, self.both, self.recalled = sums[:, :3, :3], sums[:, :3, 3:], sums[:, 3:, 3:]

    def energies(self) -> np.ndarray:
        """3 × bands: the mean square of the frame, its mean product with the recall, and the recall's."""
        sums = np.stack([_mean_diagonal(each) for each in (self.seen, self.both, self.recalled)], axis=1)
        return self.spectrum.band_means(sums).T

    def residual(self, gains: np.ndarray, colours: np.ndarray) -> np.ndarray:
        """The covariance of seen − h · M · recalled, by band."""
        h, both = self.spectrum.at_rings(gains)[:, None, None], self.both @ colours.T
        sums = self.seen - h * (both + both.mT) + h**2 * (colours @ self.recalled @ colours.T)
        return self.spectrum.band_means(sums) + ROUNDING * _EYE

    def fit_gains(self, colours: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """h by band, by least squares weighted against `noise`, so under grey haze chroma determines it."""
        spectrum, tents = self.spectrum, self.spectrum.tents
        floor = (0.01 * _mean_diagonal(noise) + ROUNDING)[:, None, None] * _EYE
        weights = spectrum.at_rings(np.linalg.inv(noise + floor))
        both = (weights * (self.both @ colours.T)).sum(axis=(1, 2))
        recalled = (weights * (colours @ self.recalled @ colours.T)).sum(axis=(1, 2))
        overall = (_mean_diagonal(self.seen).sum() + 1) / (_mean_diagonal(self.recalled).sum() + 1)
        prior = spectrum.roughness / (GAIN_STEP**2 * overall)
        return np.linalg.solve((tents * recalled) @ tents.T + prior, tents @ both)

    def fit_colours(self, gains: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """M by ridge regression toward the identity, for colours that the scene lacks, scaled to its norm."""
        h = self.spectrum.at_rings(gains)[:, None, None]
        both, recalled = (
            np.tensordot(weights, self.spectrum.band_means(sums), 1)
            for sums in (h * self.both, h**2 * self.recalled)
        )
        ridge = (COLOUR_RIDGE * _mean_diagonal(recalled) + 1e-9) * _EYE
        colours = (both + ridge) @ np.linalg.inv(recalled + ridge)
        return colours * 3**0.5 / np.linalg.norm(colours)


def likeness(energies: np.ndarray) -> Likeness:
    """From the mean of `Moments.energies` over clean frames."""
    seen, both, recalled = energies
    coherence = both / np.sqrt(seen * recalled + ROUNDING**2)
    return Likeness((seen - 2 * both + recalled).clip(min=0) + ROUNDING, coherence.clip(0, 1))


def fit_distortion(spectrum: Spectrum, seen: np.ndarray, recalled: np.ndarray, usual: Likeness) -> Distortion:
    moments = Moments(spectrum, seen, recalled)
    slopes, colours = _regress(moments)
    white = white_noise(spectrum.synthesise(seen))
    energy, expected = (
        _mean_diagonal(spectrum.band_means(sums))
        for sums in (moments.seen, colours @ moments.recalled @ colours.T)
    )
    # Errors in the recall attenuate the regression slope, by about its coherence. Where even clean frames are
    # recalled badly, as in a moving camera's high frequencies, the ratio of the energies is better.
    ratios = np.copysign(np.sqrt((energy - white).clip(min=0) / (expected + ROUNDING)), slopes[:3].sum())
    gains = usual.coherence * slopes + (1 - usual.coherence**2) * ratios

    # The frame's mean (the DC coefficient) is treated as a band of its own.
    residual, offset = moments.residual(gains, colours), seen[:, :1] - gains[0] * colours @ recalled[:, :1]
    kalman_gain = _kalman_gain(
        np.concatenate([gains[:1], gains])[:, None, None] * colours,
        np.concatenate([usual.variance[:1], usual.variance]),
        np.concatenate([(residual[0] + offset @ offset.T)[None], residual]),
        white,
    )
    by_ring = np.concatenate([kalman_gain[:1], spectrum.at_rings(kalman_gain[1:])[1:]])
    return Distortion(spectrum, spectrum.at_rings(gains), colours, by_ring)


def _regress(moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """h by band and M, by reweighted least squares."""
    residual = moments.spectrum.band_means(moments.seen)
    for _ in range(2):
        gains = moments.fit_gains(_EYE, residual)
        residual = moments.residual(gains, _EYE)
    weights = moments.spectrum.sizes.clip(max=MOST_VOTES) / _mean_diagonal(residual)
    colours = moments.fit_colours(gains, weights)
    other_gains = moments.fit_gains(colours, residual)
    before, after = (weights @ _mean_diagonal(r) for r in (residual, moments.residual(other_gains, colours)))
    return (other_gains, colours) if after < (1 - COLOUR_EVIDENCE) * before else (gains, _EYE)


def _kalman_gain(forward: np.ndarray, variance: np.ndarray, residual: np.ndarray, white: float) -> np.ndarray:
    """K = Σ Aᵀ (A Σ Aᵀ + N)⁻¹, where N is what the residual has beyond `SLACK` · A Σ Aᵀ."""
    cross = variance[:, None, None] * forward.mT
    expected = forward @ cross
    excess, axes = np.linalg.eigh(residual - SLACK * expected)
    noise = axes * excess.clip(min=white)[:, None] @ axes.mT
    return cross @ np.linalg.inv(expected + noise)


def white_noise(frame: np.ndarray) -> float:
    """The noise variance, from the median diagonal Haar coefficient, which is robust to edges."""
    diagonal = (frame[:-1:2, :-1:2] - frame[1::2, :-1:2] - frame[:-1:2, 1::2] + frame[1::2, 1::2]) / 2
    return float(np.median(np.abs(diagonal)) / 0.6745) ** 2 + ROUNDING


def _mean_diagonal(matrices: np.ndarray) -> np.ndarray:
    return (matrices[..., 0, 0] + matrices[..., 1, 1] + matrices[..., 2, 2]) / 3
