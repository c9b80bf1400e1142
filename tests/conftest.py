import os

import pytest
from hypothesis import settings

from napari_medseg.samples.head import head
from napari_medseg.samples.pair import pair

os.environ["NAPARI_CONFIG"] = ""  # keeps the tests from reading or writing the user's settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def scan():
    return head(64)


@pytest.fixture(scope="session")
def scan2d():
    return head(160, ndim=2)


@pytest.fixture(scope="session")
def scans():
    return pair(56)


@pytest.fixture(scope="session")
def scans2d():
    return pair(128, ndim=2)
