import pytest


@pytest.fixture
def lazy_reading(monkeypatch):
    """Treat every file as large."""
    monkeypatch.setattr("napari_medseg.io.stores.LAZY_BYTES", 1)


@pytest.fixture(params=["in memory", "lazy"])
def any_size(request):
    if request.param == "lazy":
        request.getfixturevalue("lazy_reading")
