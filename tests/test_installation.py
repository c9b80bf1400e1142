"""Tests that need a fresh process."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


def run_python(*arguments, **environment):
    process = subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_importing_and_the_reader_hook_load_nothing_heavy():
    loaded = run_python(
        "-c", "import sys, napari_medseg.viewer.files.reading as hook; hook.get_reader('a.png'); print(*sys.modules)"
    ).split()
    assert not {"numpy", "napari", "qtpy"} & set(loaded)


def test_no_lazy_import_has_the_form_that_recurses_under_pyside():
    sources = list(Path(__file__).parents[1].glob("src/**/*.py"))
    assert sources
    assert not [
        path for path in sources if re.search(r"^lazy import \w+\.", path.read_text(encoding="utf-8"), re.MULTILINE)
    ]


def test_kernels_run_without_a_writable_cache_directory(tmp_path):
    (tmp_path / "file").touch()
    environment = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    (tmp_path / "control.py").write_text("import numba\nnumba.njit(cache=True)(lambda: 0)\n")
    with pytest.raises(AssertionError, match="no locator available"):
        run_python(tmp_path / "control.py", **environment)
    script = (
        "import numpy as np, napari_medseg as ms\n"
        "print(ms.apply(np.eye(3), np.eye(9), like=np.eye(9), interpolation='nearest').data.sum())"
    )
    assert float(run_python("-c", script, **environment)) == 9


def test_no_kernel_reads_out_of_bounds(tmp_path):
    """Numba does not tell checked code from unchecked in its cache, so this run has a cache of its own."""
    script = str(Path(__file__).with_name("small_shapes.py"))
    assert run_python(script, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path)).split() == ["unused:"]
