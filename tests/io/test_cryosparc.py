import mrcfile
import numpy as np
import pytest

import napari_medseg as ms

VALUES = np.random.default_rng(0).random((4, 8, 8), np.float32)
BLOB = {
    "uid": np.uint64([2**63 + 5, 7, 9]),
    "blob/path": np.array([b">J2/extract/a_particles.mrc"] * 3),
    "blob/idx": np.uint32([3, 0, 1]),
    "blob/psize_A": np.float32([1.1] * 3),
}
CTF = {
    "uid": BLOB["uid"],
    "ctf/exp_group_id": np.uint32([0, 5, 0]),
    "ctf/accel_kv": np.float32([300, 200, 300]),
    "ctf/cs_mm": np.float32([2.7] * 3),
    "ctf/amp_contrast": np.float32([0.1] * 3),
    "ctf/df1_A": np.float32([11000, 12000, 13000]),
    "ctf/df2_A": np.float32([10000, 11000, 12000]),
    "ctf/df_angle_rad": np.float32([np.pi / 2, 0, -np.pi / 4]),
    "ctf/phase_shift_rad": np.float32([0, np.pi / 6, 0]),
}


def write_dataset(path, fields):
    with path.open("wb") as file:
        np.save(file, np.rec.fromarrays(list(fields.values()), names=list(fields)))
    return path


@pytest.fixture
def job_directory(tmp_path):
    (tmp_path / "J2/extract").mkdir(parents=True)
    mrcfile.write(tmp_path / "J2/extract/a_particles.mrc", VALUES)
    return tmp_path / "J2"


@pytest.mark.parametrize("passthrough_fields", [None, CTF, BLOB], ids=["one file", "ctf apart", "blob apart"])
def test_particles_are_read_with_their_ctf(job_directory, passthrough_fields):
    fields = BLOB | CTF
    if passthrough_fields is not None:
        fields = BLOB if passthrough_fields is CTF else CTF
        reversed_fields = {name: values[::-1] for name, values in passthrough_fields.items()}
        write_dataset(job_directory / "J2_passthrough_particles.cs", reversed_fields)
    stack = ms.read(write_dataset(job_directory / "extracted_particles.cs", fields))
    np.testing.assert_array_equal(stack.data, VALUES[[3, 0, 1]])
    assert (stack.unit, stack.spacing.tolist()) == ("angstrom", pytest.approx([1.1, 1.1]))
    rows = stack.table["particles"].merge(stack.table["optics"], how="left")
    assert rows["rlnVoltage"].tolist() == [300, 200, 300]
    assert rows["rlnDefocusU"].tolist() == [11000, 12000, 13000]
    assert rows["rlnDefocusAngle"].tolist() == pytest.approx([90, 0, -45])
    assert rows["rlnPhaseShift"].tolist() == pytest.approx([0, 30, 0])


def test_written_table_refers_to_the_original_stack(job_directory, tmp_path):
    ms.write(tmp_path / "out/a.star", ms.read(write_dataset(job_directory / "a.cs", BLOB | CTF)))
    stack = ms.read(tmp_path / "out/a.star")
    np.testing.assert_array_equal(stack.data, VALUES[[3, 0, 1]])
    assert stack.table["particles"]["rlnImageName"][0] == "000004@J2/extract/a_particles.mrc:mrcs"
    assert stack.table["particles"]["cryosparcUid"].tolist() == BLOB["uid"].tolist()


def test_dataset_without_images_is_refused(job_directory):
    with pytest.raises(ms.InputError, match="blob/path"):
        ms.read(write_dataset(job_directory / "a.cs", CTF))


def test_truncated_dataset_is_refused(job_directory):
    path = write_dataset(job_directory / "a.cs", BLOB | CTF)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ms.InputError, match=r"a\.cs"):
        ms.read(path)
