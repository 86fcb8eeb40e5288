import numpy as np
import pytest
import scipy.linalg
import torch

from tests.arithmetic.oracle import error, updates
from vla_robust.arithmetic.combining import combine


def inverse_root(gram):
    return np.linalg.inv(scipy.linalg.sqrtm(gram))


def test_ties_trims_elects_a_sign_and_averages_those_that_have_it():
    vectors = torch.tensor([[4.0, -3, 0.1, 0.2, 2, 0], [2, 1, 0.3, 0.1, -2, 0], [-1, 0.5, 6, 0.2, 0.1, 0]])
    # The halves that are kept: (4, −3, ·, ·, 2), (2, 1, ·, ·, −2) and (−1, 0.5, 6, ·, ·).
    assert combine("ties", "bias", list(vectors), density=0.5).tolist() == [3, -3, 6, 0, 0, 0]


def test_ties_keeps_the_top_fifth_by_default():
    found = combine("ties", "weight", [torch.arange(15.0).view(3, 5), torch.zeros(3, 5)])
    assert found.flatten().tolist() == [0] * 12 + [12, 13, 14]


@pytest.mark.parametrize("shape", [(20, 8), (8, 20)])
def test_iso_c_is_the_sums_polar_factor_times_its_mean_singular_value(shape):
    vectors = updates(*shape)
    factor, stretch = scipy.linalg.polar(sum(vectors).double().numpy())
    assert error(combine("iso_c", "weight", vectors), torch.tensor(factor * np.trace(stretch) / 8)) < 1e-4


def test_tsv_matches_whitening_by_inverse_square_roots():
    vectors = [updates(20, 9, seed)[0] for seed in range(3)]
    rights = [np.linalg.eigh((v.T @ v).double().numpy())[1][:, -3:] for v in vectors]
    scaled = np.hstack([v.double().numpy() @ right for v, right in zip(vectors, rights, strict=True)])
    values, right = np.linalg.norm(scaled, axis=0), np.hstack(rights)
    left = scaled / values
    expected = left @ inverse_root(left.T @ left) * values @ (right @ inverse_root(right.T @ right)).T
    assert error(combine("tsv", "weight", vectors), torch.tensor(expected)) < 1e-4


def test_tsv_adds_the_leading_parts_of_vectors_that_do_not_interfere():
    vectors = [torch.diag(torch.tensor(values)) for values in ([5.0, 4, 0.1, 0], [0.2, 0, -3.0, 2])]
    torch.testing.assert_close(combine("tsv", "weight", vectors), torch.diag(torch.tensor([5.0, 4, -3, 2])))


@pytest.mark.parametrize("method", ["iso_c", "tsv"])
def test_rows_that_no_vector_moved_stay_still(method):
    vectors = [torch.zeros(40, 8), torch.zeros(40, 8)]
    assert not combine(method, "weight", vectors).any()
    vectors[0][20:22] = updates(2, 8)[0]
    moved = combine(method, "weight", vectors).norm(dim=1) > 1e-6
    assert moved.nonzero().flatten().tolist() == [20, 21]


@pytest.mark.parametrize(("method", "shape"), [("iso_c", [6]), ("tsv", [6]), ("tsv", [1, 6])])
def test_a_tensor_without_directions_to_share_is_averaged(method, shape):
    assert combine(method, "weight", [torch.full(shape, 1.0), torch.full(shape, 3.0)]).eq(2).all()
