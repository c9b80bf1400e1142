from pathlib import Path

import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.pipelines import create_atlas_head
from napari_medseg.samples.scores import compute_dice
from tests.cli.helpers import read_report, read_rows, run_command
from tests.grids import create_rigid_matrix, transform_geometry


@pytest.fixture(scope="module")
def atlas_head():
    return create_atlas_head()


def test_head_gets_the_atlas_unless_it_is_turned_off(atlas_head):
    ms.write("t1.nii", atlas_head.image)
    assert run_command("segment t1.nii --atlas-space -o brain") == 0
    assert [row["name"] for row in read_rows("brain/volumes.csv")] == ["CSF", "Gray matter", "White matter"]
    assert compute_dice(ms.read("brain/labels.nii").data > 0, atlas_head.mask) > 0.95
    assert any("atlas" in name and "labels" in name for name in read_report("brain")["files"])

    run_command("segment t1.nii --atlas none -o head")
    np.testing.assert_array_equal(
        ms.read("head/labels.nii").data, ms.segment(ms.read("t1.nii"), atlas=None).labels.data
    )


@pytest.mark.parametrize("flag", ["", "--atlas-template t1.nii"])
def test_priors_number_the_classes(scan, flag):
    priors = {f"p{label}.nii": scan.image.with_data(np.float32(scan.labels.data == label)) for label in (3, 2, 1)}
    ms.write_many({"t1.nii": scan.image, "mask.nii": scan.mask, **priors})
    assert run_command(f"segment t1.nii --mask mask.nii --priors {' --priors '.join(priors)} {flag} -o out") == 0
    assert compute_dice(ms.read("out/labels.nii"), (4 - scan.labels.data) % 4) > 0.85


def test_segment_visits_finds_no_change_in_a_rescan(atlas_head):
    rescan = transform_geometry(atlas_head.image, create_rigid_matrix((4, 2, -3), (3, 1, 2)))
    ms.write_many({"first.nii": atlas_head.image, "second.nii": rescan})
    assert run_command("segment-visits first.nii second.nii -o out") == 0
    (table,) = Path("out").glob("change*.csv")
    rows = read_rows(table)
    assert len(rows) == 6
    assert max(abs(float(row["percent_change"])) for row in rows) < 2
