import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.cli import main
from tests.edge_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_edge_case(tmp_path, capsys, name):
    case, out = CASES[name](), tmp_path / "out"
    line = [case.job, "-o", out]
    for argument, image in case.images.items():
        ms.write(path := tmp_path / f"{argument}{'.tif' if argument == 'stack' else '.nii'}", image)
        line += [f"--{argument.replace('_', '-')}", path] if "mask" in argument else [path]
    line += [f"--no-{key}" if value is False else f"--{key}={value}" for key, value in case.options.items()]

    status, printed = main([str(word) for word in line]), capsys.readouterr()
    if case.expected_error:
        (message,) = printed.err.splitlines()
        assert (status, case.expected_error in message, out.exists()) == (2, True, False)
    elif case.quality_warning:
        assert (status, case.quality_warning in printed.out + printed.err, (out / "transform.tfm").exists()) == (
            3,
            True,
            True,
        )
    else:
        assert status == 0
        readers = {
            "segment": lambda: ms.read(out / "labels.nii"),
            "register": lambda: ms.read_transform(out / "transform.tfm"),
            "classify": lambda: np.loadtxt(out / "classes.csv", int, delimiter=",", skiprows=1, usecols=1),
        }
        case.check(readers[case.job]())
