import numpy as np

import napari_medseg as ms
from tests.cli.helpers import read_rows, run_command


def test_measure_writes_statistics_and_overlap():
    values = np.zeros((4, 4, 4), np.uint8)
    values[:2] = 1
    labels = ms.Image(values, np.diag([2, 1, 1, 1]), unit="mm", legend={1: ms.Label("=1+1")})
    reference = values.copy()
    reference[1] = 2
    images = {"t1.nii": labels.with_data(values * 7), "reference.nii": labels.with_data(reference)}
    ms.write_many({"labels.nii": labels, **images})
    assert run_command("measure labels.nii t1.nii --reference reference.nii -o table.csv") == 0
    columns = ("label", "name", "voxel_count", "volume", "mean", "unit")
    first, second = read_rows("table.csv")
    assert [first[column] for column in columns] == ["1", "'=1+1", "32", "64.0", "7.0", "mm"]
    assert [second[column] for column in columns] == ["2", "", "0", "0.0", "", "mm"]
    assert [float(first["dice"]), float(second["dice"])] == [2 / 3, 0]
