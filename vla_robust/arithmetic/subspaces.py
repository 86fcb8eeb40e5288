"""How the source update S lies in the output space of the target update T. Both are out × in.

No thin SVD is taken. All that DART needs follows from Gram matrices of the shorter side, which are several
times cheaper and need no copy of a large embedding.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import blas

from vla_robust.core.seeding import keyed_rng

NULL = 1e-6
"""A singular value below this share of the largest is round-off, and its direction is arbitrary."""
ROWS = 512
BLOCK = 64
"""LAPACK works in blocks only if it is given room for this many columns."""
NEIGHBOURS = 48
OVERSAMPLING = 10
POWER_ITERATIONS = 4


class Overlap(NamedTuple):
    """Target directions u_i and source directions v_j are left singular vectors, by descending value."""

    powers: np.ndarray
    """T's squared singular values."""
    captured: np.ndarray
    """‖u_iᵀ S‖² for each target direction."""
    energies: np.ndarray
    """Σ_i (u_iᵀ v_j)² for each source direction."""
    inputs: np.ndarray
    """S's right singular vectors: in × source directions."""


def exact_overlap(source: np.ndarray, target: np.ndarray) -> Overlap:
    """For out > in. In float64, since a Gram matrix squares the spread of the singular values."""
    width = source.shape[1]
    source_gram, target_gram, cross = (np.zeros((width, width), order="F") for _ in range(3))
    for start in range(0, len(source), ROWS):
        s, t = (matrix[start : start + ROWS].astype(np.float64).T for matrix in (source, target))
        source_gram = blas.dsyrk(1, s, 1, source_gram, lower=True, overwrite_c=True)
        target_gram = blas.dsyrk(1, t, 1, target_gram, lower=True, overwrite_c=True)
        cross = blas.dgemm(1, t, s, 1, cross, trans_b=True, overwrite_c=True)
    source_powers, inputs = _without_null(*eigenpairs(source_gram.T))
    powers, target_inputs = _without_null(*eigenpairs(target_gram.T))
    seen = target_inputs.T @ cross
    seen /= np.sqrt(powers)[:, None]  # U_Tᵀ S
    return Overlap(powers, row_powers(seen), row_powers(inputs.T @ seen.T) / source_powers, inputs)


def randomised_overlap(source: np.ndarray, target: np.ndarray, rank: int) -> Overlap:
    """The same among the `rank` leading directions of each update."""
    outputs, _, inputs = randomised_svd(source, rank)
    directions, powers, _ = randomised_svd(target, rank)
    energies = row_powers(outputs.T.astype(np.float64) @ directions)
    return Overlap(powers, row_powers(directions.T @ source), energies, inputs)


def randomised_svd(matrix: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Left vectors, squared singular values and right vectors, by subspace iteration (Halko et al., 2011).

    The random start is drawn on the output side, so the order of the input columns does not matter.
    """
    size = min(rank + OVERSAMPLING, *matrix.shape)
    basis = keyed_rng("randomised svd").standard_normal((len(matrix), size), dtype=np.float32)
    for _ in range(POWER_ITERATIONS):
        basis = matrix @ _orthonormal(matrix.T @ basis)
    basis = _orthonormal(basis)
    small = (basis.T @ matrix).astype(np.float64)
    powers, rotation = _without_null(*eigenpairs(small @ small.T))
    powers, rotation = powers[:rank], rotation[:, :rank]
    return basis @ rotation.astype(np.float32), powers, small.T @ rotation / np.sqrt(powers)


class Spectrum:
    """The eigenvalues of a Gram matrix, in descending order. It reads the upper triangle, and overwrites it.

    These are the three steps of `eigh`, so that the last is taken only for the vectors that are wanted.
    """

    def __init__(self, gram: np.ndarray) -> None:
        reduce, self._reflect = scipy.linalg.get_lapack_funcs(("sytrd", "ormqr"), [gram])
        self._room = BLOCK * (len(gram) + 2 * BLOCK)
        self._steps, diagonal, beside, self._scales, _ = reduce(gram.T, True, self._room, True)
        values, self._vectors = scipy.linalg.eigh_tridiagonal(diagonal, beside, check_finite=False)
        self.values = values[::-1].astype(np.float64)

    def vectors(self, count: int) -> np.ndarray:
        """The leading ones, as columns."""
        vectors = self._vectors[:, ::-1][:, :count].copy(order="F")
        if len(vectors) > 1:
            vectors[1:] = self._reflect(
                "L", "N", self._steps[1:, :-1], self._scales, vectors[1:], self._room
            )[0]
        return vectors


def eigenpairs(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    spectrum = Spectrum(gram)
    return spectrum.values, spectrum.vectors(len(gram))


def sharpen(matrix: np.ndarray, powers: np.ndarray, directions: np.ndarray, around: int) -> None:
    """Redo in float64, in place, those eigenpairs of a float32 Gram matrix that lie near index `around`.

    Float32 mixes small neighbouring directions. That matters only where the leading ones are cut off.
    """
    near = slice(max(around - NEIGHBOURS, 0), around + NEIGHBOURS)
    rows = (directions[:, near].T @ matrix).astype(np.float64)
    powers[near], rotation = eigenpairs(rows @ rows.T)
    directions[:, near] = directions[:, near] @ rotation


def row_powers(matrix: np.ndarray) -> np.ndarray:
    return np.square(matrix).sum(axis=1, dtype=np.float64)


def _without_null(powers: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = np.count_nonzero(powers > NULL**2 * powers[0])
    return powers[:count], vectors[:, :count]


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    return scipy.linalg.qr(columns, mode="economic", overwrite_a=True, check_finite=False)[0]
