import numpy as np
import pytest
from scipy.interpolate import BSpline

from napari_medseg.core.splines import compute_basis_matrix, compute_gram_matrix

COEFFICIENTS = np.random.default_rng(0).normal(size=8)
SPLINE = BSpline(np.arange(-3, 9), COEFFICIENTS, 3)


@pytest.mark.parametrize("derivative", [0, 1, 2])
def test_values_and_integrals_equal_scipys(derivative):
    x = np.linspace(0, 5, 20001)
    values = SPLINE(x, derivative)
    np.testing.assert_allclose(compute_basis_matrix(x, 5, derivative) @ COEFFICIENTS, values, atol=1e-12)
    assert COEFFICIENTS @ compute_gram_matrix(5, derivative) @ COEFFICIENTS == pytest.approx(
        np.trapezoid(values**2, x), rel=1e-6
    )
