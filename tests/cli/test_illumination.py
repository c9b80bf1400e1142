from pathlib import Path

import numpy as np

import napari_medseg as ms
from tests.cli.helpers import run_command


def test_shared_field_is_removed_and_can_be_applied_again():
    y, x = np.ix_(*[np.linspace(-1, 1, 96)] * 2)
    field = np.exp(-0.4 * (y**2 + x**2))
    rng = np.random.default_rng(0)
    tiles = {f"tile{index}.tif": np.uint16(rng.poisson(2000 * field) + 100) for index in range(4)}
    ms.write_many(tiles)
    assert run_command(f"correct-illumination {' '.join(tiles)} --offset 100 -o out") == 0
    corrected = ms.read("out/tile3_corrected.tif").data
    assert corrected.std() / corrected.mean() < 0.03 < 0.1 < tiles["tile3.tif"].std() / tiles["tile3.tif"].mean()

    assert run_command("correct-illumination tile3.tif --illumination out/illumination.tif -o again") == 0
    assert [path.name for path in Path("again").iterdir()] == ["tile3_corrected.tif"]
    np.testing.assert_allclose(ms.read("again/tile3_corrected.tif").data, corrected, rtol=1e-6)
    assert run_command("correct-illumination tile3.tif -o out") == 2
