import numpy as np
import pytest
import scoringrules
from scipy import stats

from training.scores import coverage, crps, empirical_crps

RANDOM = np.random.default_rng(0)


def test_crps_matches_scoringrules():
    draws, values = np.sort(RANDOM.gamma(2, size=(20, 64))), RANDOM.gamma(2, size=20)
    expected = scoringrules.crps_ensemble(values, draws, estimator="nrg")
    np.testing.assert_allclose(crps(draws, values), expected)


def test_the_last_values_crps_is_that_of_its_own_errors():
    errors = RANDOM.normal(size=50)
    expected = scoringrules.crps_ensemble(errors, np.tile(errors, (50, 1)), estimator="nrg")
    assert empirical_crps(errors) == pytest.approx(expected.mean())


@pytest.mark.parametrize("nominal", [0.5, 0.9])
def test_a_true_forecast_of_small_counts_has_nominal_coverage(nominal):
    law, counts = stats.poisson(0.7), np.arange(30)
    covered = coverage(law.cdf(counts - 1), law.cdf(counts), nominal)
    assert law.pmf(counts) @ covered == pytest.approx(nominal)
