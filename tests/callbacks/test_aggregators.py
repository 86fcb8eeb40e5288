import numpy as np
import pytest
import torch
from lerobot.policies.act.modeling_act import ACTTemporalEnsembler

from vla_robust.callbacks.aggregators import AGGREGATORS, median, medoid, weighted_mean

HOSTILE = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45, 0.0]


def staggered(count=6, steps=12, width=3):
    """Each older candidate ends two steps sooner, and holds rubbish from there."""
    candidates = torch.randn(count, steps, width, generator=torch.Generator().manual_seed(0))
    covers = torch.arange(steps) < (steps - 2 * torch.arange(count))[:, None]
    return candidates.where(covers[..., None], torch.nan), covers


def test_each_aggregator_matches_a_plain_loop_over_the_steps():
    candidates, covers = staggered()
    for step in range(12):
        present = candidates[covers[:, step], step].numpy()
        weights = np.exp(-0.3 * np.arange(len(present)))
        summed = [sum(np.linalg.norm(one - other) for other in present) for one in present]
        np.testing.assert_allclose(median(candidates, covers)[step], np.median(present, axis=0), atol=1e-6)
        np.testing.assert_array_equal(medoid(candidates, covers)[step], present[np.argmin(summed)])
        expected = np.average(present, axis=0, weights=weights)
        np.testing.assert_allclose(weighted_mean(candidates, covers, 0.3)[step], expected, atol=1e-6)


def test_a_negative_decay_is_acts_own_ensemble():
    chunks, ensembler = torch.randn(5, 5, 3), ACTTemporalEnsembler(0.2, 5)
    expected = [ensembler.update(chunk[None]) for chunk in chunks][-1][0]
    newest_first = torch.stack([chunks[4 - age, age] for age in range(5)])[:, None]
    torch.testing.assert_close(weighted_mean(newest_first, torch.ones(5, 1, dtype=bool), -0.2)[0], expected)


def test_the_median_stays_in_the_clean_range_while_fewer_than_half_are_corrupted():
    rng = np.random.default_rng(0)
    for _ in range(1000):
        count = rng.integers(1, 17)
        candidates = (rng.normal(size=(count, 4, 3)) * 10 ** rng.uniform(-3, 3)).astype(np.float32)
        corrupted = rng.permutation(count) < rng.integers((count + 1) // 2)
        shape = candidates[corrupted].shape
        wild = rng.choice(HOSTILE, shape if rng.random() < 0.5 else None)
        candidates[corrupted] = np.where(rng.random(shape) < 0.8, wild, rng.normal(size=shape))
        found = median(torch.tensor(candidates), torch.ones(count, 4, dtype=bool)).numpy()
        clean = candidates[~corrupted]
        assert ((clean.min(axis=0) <= found) & (found <= clean.max(axis=0))).all()


@pytest.mark.parametrize("value", HOSTILE[:5])
def test_one_bad_candidate_breaks_the_mean_and_not_the_medoid(value):
    candidates, covers = torch.randn(5, 2, 3), torch.ones(5, 2, dtype=bool)
    candidates[0] = value
    assert not (weighted_mean(candidates, covers).abs() < 10).any()
    assert (medoid(candidates, covers).abs() < 10).all()


@pytest.mark.parametrize("name", AGGREGATORS)
def test_a_common_bias_passes_through(name):
    (candidates, covers), bias = staggered(), torch.tensor([5.0, -2.0, 0.5])
    moved = AGGREGATORS[name](candidates + bias, covers) - AGGREGATORS[name](candidates, covers)
    torch.testing.assert_close(moved, bias.expand_as(moved))
