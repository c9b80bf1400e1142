import pytest

import napari_medseg as ms
from napari_medseg.pipelines import create_atlas_head


@pytest.fixture(scope="session")
def atlas_head():
    return create_atlas_head(2.5)


@pytest.fixture(scope="session")
def baseline_result(atlas_head):
    return ms.segment(atlas_head.image)
