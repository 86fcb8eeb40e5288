"""A rough warp for a plain table, where nothing that stays is left to match.

The recording shows where things of each colour tend to be, and how large they look there. The camera's move
is the one under which the things in a frame are most usual. A thing is either flat, so that its outline is
warped with the table, or upright, so that only its foot is. Both views are pinhole cameras above one plane,
whose eight unknowns have weak priors, and are found by expectation maximisation from all around the table.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from vla_robust.cameras.alignment.things import DIRECTIONS, SIDE, Things, find_things, on_table, table_colour
from vla_robust.cameras.alignment.warps import IDENTITY, carry, distance, is_plausible, to_pixels

FEWEST_EPISODES = 8
# The recorded view's log focal length and elevation, then the changes of elevation, azimuth, roll,
# log distance and aim.
_USUAL = np.array([1.0, 0.8, 0, 0, 0, 0, 0, 0])
_SPREAD = np.array([0.4, 0.2, 0.2, 1.2, 0.08, 0.2, 0.3, 0.3])
_STARTS, _ITERATIONS = 12, 18
_ANY_SHAPE = np.array([0.5, 0.25, 0.25, 0.06, 0.06])
"""How much things differ in log size, in elongation and in squareness."""
_STRANGE = np.log(0.1 / 4)
"""The log density of a thing that the recording does not explain."""
_SMALLEST_FLAT = 0.2
_BEATS_STILL, _BEATS_RIVAL, _LEAST_SCORE = 10.0, 2.0, 0.35
_TRESPASS, _MISSING, _APART, _LEAST_SPREAD = 200, 12, 0.1, 0.02
_HALF_TURN = np.arange(8) * np.pi / 8
_HARMONICS = (
    np.stack([np.full(8, 0.5), *(wave(n * _HALF_TURN) for n in (2, 4) for wave in (np.cos, np.sin))]).T / 4
)


@dataclass(frozen=True)
class Layout:
    """A kernel density over the recording's things. Each is there as upright, and if large also as flat.

    Attributes:
        table, extent: its colour, and where the recorded view shows it.
        features: a place, then a shape as in `_ANY_SHAPE`. An upright thing has only a size.
        spreads: the covariance of each place, from like things in other episodes.
        score: that of a typical recorded frame.
    """

    table: np.ndarray
    extent: np.ndarray
    colours: np.ndarray
    flat: np.ndarray
    features: np.ndarray
    spreads: np.ndarray
    score: np.ndarray

    @classmethod
    def learn(cls, episodes: Sequence[np.ndarray], background: np.ndarray) -> Self | None:
        if len(episodes) < FEWEST_EPISODES or (table := table_colour(background)) is None:
            return None
        found = [
            (n, things)
            for n, frames in enumerate(episodes)
            for f in frames
            if (things := find_things(f, table))
        ]
        rows = [
            (number, colour, flat, features[flat])
            for number, things in found
            for colour, whole, features in zip(
                things.colours, things.whole, _features(things, IDENTITY)[0], strict=True
            )
            for flat in (0, 1)
            if not flat or (whole and features[1, 2] > np.log(_SMALLEST_FLAT))
        ]
        if not rows:
            return None
        owners, colours, flat, features = map(np.array, zip(*rows, strict=True))
        kinds = 2 * colours + flat
        spreads = np.array(
            [
                _spread(features[row], features[others], owners[others])
                for row in range(len(rows))
                for others in [(kinds == kinds[row]) & (owners != owners[row])]
            ]
        )
        scores, extent = [], on_table(background, table)
        for number, things in found[:: max(1, len(found) // 20)]:
            kept = owners != number
            rest = cls(table, extent, colours[kept], flat[kept], features[kept], spreads[kept], np.zeros(1))
            scores.append(_Mixture(rest, things, background.shape).explain(_USUAL[None])[0])
        return cls(table, extent, colours, flat, features, spreads, np.median(scores, keepdims=True).ravel())

    def estimate(self, frame: np.ndarray) -> np.ndarray | None:
        """`IDENTITY` if the things are where they belong, and None if no one move explains them."""
        if (things := find_things(frame, self.table)) is None:
            return None
        mixture = _Mixture(self, things, frame.shape)
        (still,), _ = mixture.explain(_USUAL[None])
        (score, warp), *others = self._search(mixture, frame.shape) or [(-np.inf, IDENTITY)]
        if score < _LEAST_SCORE * self.score[0]:
            return None
        if score < still + _BEATS_STILL:
            return IDENTITY
        rivals = (each for each, other in others if distance(other, frame.shape, warp) > _APART)
        return warp if score > max(rivals, default=-np.inf) + _BEATS_RIVAL else None

    def _search(self, mixture: "_Mixture", shape: tuple[int, ...]) -> list[tuple[float, np.ndarray]]:
        """Scores and warps, the best first."""
        moves = np.tile(_USUAL, (_STARTS, 1))
        moves[:, 3] = np.linspace(-np.pi, np.pi, _STARTS, endpoint=False)
        for iteration in range(_ITERATIONS):
            scores, steps = mixture.explain(moves, blur=0.4 * 0.65**iteration)
            moves = moves + steps
            if iteration == _ITERATIONS // 3:
                moves = moves[np.argsort(-scores)[: _STARTS // 2]]
        warps = [warp / warp[2, 2] for warp in np.linalg.inv(_backwards(moves))]
        found = [
            (float(score) - self._trespass(mixture.things, warp), warp)
            for score, warp in zip(scores, warps, strict=True)
            if is_plausible(warp, shape)
        ]
        return sorted(found, key=lambda each: -each[0])

    def _trespass(self, things: Things, warp: np.ndarray) -> float:
        """Counts against a warp that puts the floor on the table, or bare table where something always is."""
        floor = _look_up(self.extent, carry(np.linalg.inv(warp), things.beyond))
        fixed = (self.flat == 0) & (self.spreads.trace(axis1=1, axis2=2) < 3 * _LEAST_SPREAD**2)
        missing = _look_up(things.bare, carry(warp, self.features[fixed, :2]))
        return _TRESPASS * floor / self.extent.size + _MISSING * missing / max(fixed.sum(), 1)


def _look_up(mask: np.ndarray, points: np.ndarray) -> int:
    """How many of the points lie in the mask."""
    places = carry(to_pixels(mask.shape), points).round().astype(int)[:, ::-1]
    return int(mask[*places[((places >= 0) & (places < mask.shape)).all(axis=1)].T].sum())


class _Mixture:
    """Every pair of a thing in the frame and a recorded one of its colour."""

    def __init__(self, layout: Layout, things: Things, shape: tuple[int, ...]) -> None:
        self.things, pixel = things, 2 / min(SIDE, max(shape[:2]))
        self.thing, recorded = np.nonzero(things.colours[:, None] == layout.colours)
        self.flat, self.targets = layout.flat[recorded], layout.features[recorded]
        self.spreads, self.member = (
            layout.spreads[recorded],
            np.arange(len(things.colours))[:, None] == self.thing,
        )
        self.counts = self.member.sum(axis=1)[self.thing]
        rough = (pixel / things.widths)[self.thing, None]
        flat = np.hypot(rough * [0.25, 0.25, 0.25, 0.12, 0.12], [0.04, 0.03, 0.03, 0.01, 0.01])
        flat = flat * np.where(things.whole, 1, 4)[self.thing, None]
        upright = np.hypot(0.7 * rough, [0.12, 0, 0, 0, 0])
        self.errors = np.where(self.flat[:, None], flat, upright)
        self.used = self.flat[:, None] | (np.arange(5) == 0)

    def explain(self, moves: np.ndarray, blur: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Each move's log posterior over that of no explanation, and a Gauss-Newton step that raises it."""
        nudged = moves[:, None] + 1e-4 * np.eye(9, 8, -1)
        features, areas = _features(self.things, _backwards(nudged))
        slopes, area_slopes = ((each[:, 1:] - each[:, :1]) / 1e-4 for each in (features, areas))
        gaps = self.targets - features[:, 0, self.thing, self.flat]
        places = np.linalg.inv(self.spreads + blur**2 * np.eye(2))
        shapes = self.used / (self.errors**2 + (2 * blur * _ANY_SHAPE) ** 2)
        pulls = np.concatenate(
            [np.einsum("pij,mpj->mpi", places, gaps[..., :2]), shapes * gaps[..., 2:]], axis=2
        )
        scale = np.log(np.linalg.det(places)) + np.log(np.where(self.used, shapes * _ANY_SHAPE**2, 1)).sum(
            axis=1
        )
        logs = (scale - (pulls * gaps).sum(axis=2)) / 2 - np.log(2 * np.pi * self.counts) - _STRANGE
        odds = np.exp(logs + areas[:, 0, self.thing])
        totals = 1 + odds @ self.member.T
        shares = odds / totals[:, self.thing]
        groups = np.concatenate(self.member[:, None] & (self.flat == np.arange(2)[:, None]))
        precisions = np.zeros((len(self.flat), 7, 7))
        precisions[:, :2, :2], precisions[:, range(2, 7), range(2, 7)] = places, shapes
        weighted = groups * shares[:, None]
        pull, stiffness = (
            weighted @ pulls,
            (weighted @ precisions.reshape(-1, 49)).reshape(len(moves), -1, 7, 7),
        )
        slopes = slopes.reshape(len(moves), 8, -1, 7).transpose(0, 2, 1, 3)
        offsets = (moves - _USUAL) / _SPREAD
        gradient = np.einsum("mgai,mgi->ma", slopes, pull) + np.einsum(
            "mat,mt->ma", area_slopes, 1 - 1 / totals
        )
        curvature = (slopes @ stiffness @ slopes.swapaxes(2, 3)).sum(axis=1) + np.diag(_SPREAD**-2)
        steps = np.linalg.solve(curvature, (gradient - offsets / _SPREAD)[..., None])[..., 0]
        return np.log(totals).sum(axis=1) - (offsets**2).sum(axis=1) / 2, (1.5 * steps).clip(-0.2, 0.2)


def _features(things: Things, backwards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In the recorded view, … × things × (upright, flat) × 7, and the log of how each one's area changes."""
    outlines, feet = carry(backwards[..., None, :, :], things.outlines), carry(backwards, things.feet)
    reach = (outlines @ DIRECTIONS).max(axis=-2)
    flat = np.concatenate(
        [reach @ DIRECTIONS.T / 8, np.log(reach[..., :8] + reach[..., 8:] + 1e-6) @ _HARMONICS], -1
    )
    # The third coordinate is a foot's depth in the recorded view over its depth now.
    depths = np.log((backwards[..., 2, :2] @ things.feet.T + backwards[..., 2, 2:]).clip(1e-3))
    upright = np.zeros_like(flat)
    upright[..., :2], upright[..., 2] = feet, np.log(things.widths) - depths
    return np.stack([upright, flat], axis=-2), np.log(np.abs(np.linalg.det(backwards)))[
        ..., None
    ] - 3 * depths


def _backwards(moves: np.ndarray) -> np.ndarray:
    """From the moved view to the recorded one."""
    focal, elevation, rise, azimuth, roll, reach, x, y = np.moveaxis(moves, -1, 0)
    zero = np.zeros_like(x)
    recorded = _camera(focal, elevation, zero, zero, zero, zero, zero)
    return recorded @ np.linalg.inv(_camera(focal, (elevation + rise).clip(0.1), azimuth, roll, reach, x, y))


def _camera(*pose: np.ndarray) -> np.ndarray:
    """From the table to the picture. The camera circles the table's origin, which it sees at about x, y."""
    focal, elevation, azimuth, roll, reach, x, y = pose
    focal, cos, sin = np.exp(focal), np.cos(azimuth), np.sin(azimuth)
    across = np.stack([cos, sin, x], -1)
    down = np.stack([-sin * np.sin(elevation), cos * np.sin(elevation), y], -1)
    depth = np.stack([sin * np.cos(elevation) / focal, -cos * np.cos(elevation) / focal, np.exp(reach)], -1)
    cos, sin = np.cos(roll)[..., None], np.sin(roll)[..., None]
    return np.stack([cos * across - sin * down, sin * across + cos * down, depth], -2)


def _spread(own: np.ndarray, others: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """From the most alike thing of each other episode, for the third of the episodes that come nearest."""
    gaps = others - own
    unlike = np.linalg.norm(gaps[:, :3] * [1, 1, 0.5], axis=1)
    order = np.argsort(unlike)
    nearest = order[np.sort(np.unique(owners[order], return_index=True)[1])]
    chosen = gaps[nearest[: max(3, len(nearest) // 3)], :2]
    return chosen.T @ chosen / len(chosen) + _LEAST_SPREAD**2 * np.eye(2) if len(chosen) else np.eye(2)
