"""DART's rule for one matrix (arXiv 2607.00666): Δ = γ (T − P S).

S and T are the source and target updates, out × in. γ is the share of S that lies in T's leading output
directions. P projects on those output directions of S that T shares most.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vla_robust.arithmetic.settings import Rule
from vla_robust.arithmetic.subspaces import (
    NEIGHBOURS,
    Spectrum,
    exact_overlap,
    randomised_overlap,
    randomised_svd,
    row_powers,
    sharpen,
)
from vla_robust.arithmetic.tensors import squared_norm

LEADING_SHARE = 0.9975
EPSILON = 1e-6
"""An absolute term, as in the official code, so a small update keeps a higher rank."""
TIE = 1e-4
"""Energies this close count as equal. Ranking them would let round-off choose the filter."""


@dataclass(frozen=True)
class Alignment:
    """What the rule found in one matrix."""

    gamma: float
    rank: int
    """How many of the target's directions count as leading."""
    kept: int
    """How many of the source's directions were subtracted."""
    directions: int
    """min(out, in)."""


def subtract_source(source: Tensor, target: Tensor, rule: Rule) -> Alignment:
    """Turn `target` into the domain vector Δ, in place. Both are float32 updates on the CPU."""
    tall = source.shape[0] > source.shape[1]
    if tall:
        # A fine-tune moves few rows of an embedding, and rows that are zero in both play no part.
        rows = torch.from_numpy(np.flatnonzero(source.numpy().any(axis=1) | target.numpy().any(axis=1)))
        if 0 < len(rows) < len(source) / 2:
            moved = target[rows]
            alignment = _subtract(source[rows], moved, rule, tall)
            target[rows] = moved
            return replace(alignment, directions=source.shape[1])
    return _subtract(source, target, rule, tall)


def _subtract(source: Tensor, target: Tensor, rule: Rule, tall: bool) -> Alignment:
    directions = kept = min(source.shape)
    sketch = rule.rank if rule.rank is not None and rule.rank < directions else None
    source_power, target_power = squared_norm(source), squared_norm(target)
    s, t = source.numpy(), target.numpy()
    if tall:
        overlap = exact_overlap(s, t) if sketch is None else randomised_overlap(s, t, sketch)
        rank = _leading(overlap.powers, overlap.powers.sum() if sketch is None else target_power)
        captured = overlap.captured[:rank].sum()
    else:
        rank, captured = _wide_overlap(s, t, source_power, target_power, sketch)
    gamma = float(captured**0.5 / (source_power**0.5 + EPSILON))
    # Where out ≤ in, the target's directions span all outputs. Every energy is then 1, and P = I.
    if tall and rule.filtering:
        shared = _shared(overlap.energies, gamma)
        kept = int(shared.sum())
        # U Uᵀ S = S V Vᵀ. Where most directions are kept, subtract S and add back the few others.
        add_back = sketch is None and kept > len(shared) / 2
        inputs = torch.from_numpy(overlap.inputs[:, shared != add_back].astype(np.float32))
        target.addmm_(source @ inputs, inputs.T, alpha=1 if add_back else -1)
        if add_back:
            target.sub_(source)
    else:
        target.sub_(source)
    if rule.scaling:
        target.mul_(gamma)
    return Alignment(gamma, rank, kept, directions)


def _wide_overlap(
    source: np.ndarray, target: np.ndarray, source_power: float, target_power: float, sketch: int | None
) -> tuple[int, float]:
    """The target's rank, and the squared norm of the source within its leading directions."""
    if target_power < LEADING_SHARE * (target_power + EPSILON):  # No count of directions is enough.
        return len(target), source_power
    if sketch is None:
        spectrum = Spectrum(target @ target.T)
        powers = spectrum.values
        target_power = powers.sum()  # The round-off of the largest values then cancels in their share.
        around = _leading(powers, target_power)
        directions = spectrum.vectors(around + NEIGHBOURS + 1)
        sharpen(target, powers, directions, around)
    else:
        directions, powers, _ = randomised_svd(target, sketch)
    rank = _leading(powers, target_power)
    return rank, float(row_powers(directions[:, :rank].T @ source).sum())


def _leading(powers: np.ndarray, total: float) -> int:
    """The fewest directions that hold `LEADING_SHARE` of the total, or all of them."""
    enough = np.flatnonzero(np.cumsum(powers) >= LEADING_SHARE * (total + EPSILON))
    return int(enough[0]) + 1 if len(enough) else len(powers)


def _shared(energies: np.ndarray, gamma: float) -> np.ndarray:
    """Which source directions, in descending order of energy, make up the share γ of all energy."""
    if not energies.any():
        return np.zeros(len(energies), dtype=bool)
    falling = np.sort(energies)[::-1]
    last = min(int(np.searchsorted(np.cumsum(falling), gamma * falling.sum())), len(falling) - 1)
    return energies >= falling[last] - TIE
