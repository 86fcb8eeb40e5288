import numpy as np
import pytest
from scipy import stats

from vla_robust.metrics.sizes import compare_sizes
from vla_robust.metrics.statistics import verdicts


def test_it_is_the_paired_t_test():
    first, second = np.random.default_rng(0).gamma(2, size=(2, 9))
    paired, expected = compare_sizes(first, second), stats.ttest_rel(second, first)
    assert (paired.p, paired.low, paired.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )


@pytest.mark.parametrize(("first", "second"), [([1], [0]), ([1, 1], [0, 0]), ([0] * 30, [1e-4] * 30)])
def test_too_few_pairs_or_mere_rounding_give_no_verdict(first, second):
    assert verdicts([compare_sizes(first, second)], [None])[0][1] == "unclear"
