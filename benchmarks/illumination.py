"""Illumination field error and time on generated tiles, beside BaSiCPy.

BaSiCPy needs an older SciPy, so it runs in its own environment:

    python benchmarks/illumination.py [PYTHON_WITH_BASICPY]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import measure_median_time, print_header, print_row

from napari_medseg.samples.tiles import create_tiles, create_vignetting
from napari_medseg.tissue import estimate_illumination

SPECIMENS = {
    "sparse": {},
    "no offset": {"offset": 0},
    "dense": {"cell_count": 350},
    "bright field": {"is_bright_field": True},
}
BASIC_SCRIPT = """
import sys, time, numpy as np
from basicpy import BaSiC
tiles = np.load(sys.argv[1]).astype(np.float32)
for _ in range(2):
    model = BaSiC(get_darkfield=sys.argv[2] == "True")
    start = time.perf_counter()
    model.fit(tiles)
print(time.perf_counter() - start)
np.save(sys.argv[1], np.asarray(model.flatfield))
"""


def run_medseg(tiles):
    return estimate_illumination(tiles).field.data, measure_median_time(lambda: estimate_illumination(tiles))


def run_basicpy(python, tiles, has_darkfield):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "array.npy"
        np.save(path, tiles)
        output = subprocess.check_output([python, "-W", "ignore", "-c", BASIC_SCRIPT, path, str(has_darkfield)])
        return np.load(path), float(output.split()[-1])


def main(basicpy_python=None):
    field = create_vignetting()
    print_header("Specimen", "Tool", "Field error (%)", "Seconds")
    for name, options in SPECIMENS.items():
        tiles = create_tiles(field, 20, **options)
        results = {"medseg, 20 tiles": run_medseg(tiles), "medseg, 1 tile": run_medseg(tiles[0])}
        if basicpy_python:
            results["BaSiCPy"] = run_basicpy(basicpy_python, tiles, False)
            results["BaSiCPy, dark field"] = run_basicpy(basicpy_python, tiles, True)
        for tool, (estimate, seconds) in results.items():
            print_row(name, tool, 100 * float(np.log(estimate / field).std()), seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
