from typing import Annotated, Literal

import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.core.options import Option, validate_options


@validate_options
def run_job(
    *,
    count: Annotated[int, Option("How many.", 2, 9)] = 3,
    weight: Annotated[float | None, Option("How heavy.", 0)] = None,
    mode: Annotated[Literal["fast", "slow"], Option("Which way.")] = "fast",
):
    return count, weight, mode


def test_values_within_their_limits_pass():
    assert run_job(count=np.int64(9), weight=0, mode="slow") == (9, 0, "slow")
    assert run_job(weight=None) == (3, None, "fast")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 10}, "count=10; it must be at least 2 and at most 9"),
        ({"count": 2.5}, "an integer"),
        ({"count": None}, "an integer"),
        ({"weight": float("nan")}, "at least 0"),
        ({"weight": float("inf")}, "finite"),
        ({"mode": "quick"}, "'quick'; choose one of fast, slow"),
    ],
)
def test_other_values_are_refused(options, message):
    with pytest.raises(ms.InputError, match=message):
        run_job(**options)


def test_the_help_reaches_the_docstring():
    assert "count\n    How many." in run_job.__doc__
