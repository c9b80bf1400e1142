"""A write loses nothing, and a damaged file is refused."""

import contextlib
import gzip
import os
import pickle
import stat
import tempfile

import dask.array as da
import numpy as np
import psutil
import pytest
import tifffile

import napari_medseg as ms
from napari_medseg import io
from tests.grids import assert_same_image
from tests.io.volumes import AFFINE, create_volume

SUFFIXES = [".nii", ".nii.gz", ".mgz", ".nrrd", ".seg.nrrd", ".mha", ".mrc", ".mrc.gz", ".tif", ".ome.tif"]
FIELD = ms.DisplacementField(np.random.default_rng(0).normal(size=(3, 6, 6, 6)), AFFINE, "mm")


@contextlib.contextmanager
def limit_file_size(byte_count):
    """Fail writes as a full disk does."""
    resource = pytest.importorskip("resource")
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("missing_bytes", [1, 100])
@pytest.mark.parametrize(
    ("name", "write", "value"),
    [
        *((f"a{suffix}", ms.write, create_volume(dtype=np.uint16)) for suffix in [*SUFFIXES, ".ome.zarr"]),
        *((f"a{suffix}", ms.write_transform, AFFINE) for suffix in (".tfm", ".mat", ".h5")),
        *((f"field{suffix}", ms.write_transform, FIELD) for suffix in (".nii.gz", ".nrrd", ".mha", ".tfm")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_full_disk_raises_and_keeps_previous_output(tmp_path, name, write, value, missing_bytes):
    write(tmp_path / name, value)
    previous = read_tree(tmp_path)
    limit = limit_file_size(max(map(len, previous.values())) - missing_bytes)
    with pytest.raises(ms.InputError, match="could not be written"), limit:
        write(tmp_path / name, value, overwrite=True)
    assert read_tree(tmp_path) == previous


@pytest.mark.parametrize(
    ("error", "expected_type"), [(ms.Cancelled(), ms.Cancelled), (OSError(28, "No space"), ms.InputError)]
)
@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".ome.zarr"])
def test_failed_computation_keeps_previous_output(tmp_path, suffix, error, expected_type):
    def raise_after_first_block(block, block_id):
        if block_id[0]:
            raise error
        return block

    ms.write(path := tmp_path / f"a{suffix}", create_volume())
    failing = da.ones((4, 4, 4), chunks=2).map_blocks(raise_after_first_block, meta=np.ones((0, 0, 0)))
    with pytest.raises(expected_type):
        ms.write(path, failing, overwrite=True)
    assert_same_image(ms.read(path), create_volume())
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
@pytest.mark.parametrize(("name", "mode"), [("a.nii.gz", 0o600), ("a.nii.gz", 0o664), ("a.ome.zarr", 0o700)])
def test_overwrite_keeps_permissions(tmp_path, name, mode):
    ms.write(path := tmp_path / name, create_volume())
    path.chmod(mode)
    ms.write(path, create_volume(), overwrite=True)
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_directory_that_is_no_image_is_never_replaced(tmp_path):
    (tmp_path / "a.zarr").mkdir()
    (tmp_path / "a.zarr/notes.txt").touch()
    with pytest.raises(ms.InputError, match=r"notes\.txt.*never replaced"):
        ms.write(tmp_path / "a.zarr", create_volume(), overwrite=True)


@pytest.mark.parametrize("name", ["notes.txt", "0/notes.txt", "labels/cells/zarr.json"])
def test_other_content_of_ome_zarr_is_never_deleted(tmp_path, name):
    ms.write(path := tmp_path / "a.ome.zarr", create_volume())
    (path / name).parent.mkdir(parents=True, exist_ok=True)
    (path / name).write_text("kept")
    with pytest.raises(ms.InputError, match="never replaced"):
        ms.write(path, create_volume(), overwrite=True)
    io.remove_output(path)
    assert read_tree(tmp_path) == {path / name: b"kept"}


@pytest.mark.parametrize("name", ["a.nii", "a.ome.zarr"])
def test_remove_output_leaves_nothing(tmp_path, name):
    ms.write(tmp_path / name, create_volume())
    io.remove_output(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mrc", ".tif", ".ome.zarr"])
def test_lazy_input_can_be_replaced_by_its_own_result(tmp_path, suffix, lazy_reading):
    ms.write(path := tmp_path / f"a{suffix}", create_volume())
    image = ms.read(path)
    assert isinstance(image.data, da.Array)
    with pytest.raises(ms.InputError, match="--overwrite"):
        ms.write(path, image)
    ms.write(path, image.with_data(image.data[::-1]), overwrite=True)
    np.testing.assert_array_equal(ms.read(path).data, create_volume().data[::-1])


def test_lazy_image_detects_file_rewritten_in_place(tmp_path, lazy_reading):
    np.save(path := tmp_path / "a.npy", np.zeros((4, 4)))
    image = ms.read(path)
    np.save(path, np.ones((4, 4)))
    os.utime(path, (0, 0))  # the clock may not have advanced
    with pytest.raises(ms.InputError, match="open it again"):
        np.asarray(image)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_lazy_image_keeps_no_file_open(tmp_path, compression, lazy_reading):
    """Windows cannot replace or delete an open file."""
    tifffile.imwrite(tmp_path / "a.tif", create_volume().data, compression=compression)
    image = ms.read(tmp_path / "a.tif")
    np.testing.assert_array_equal(image.data, create_volume().data)
    assert not [file for file in psutil.Process().open_files() if file.path.endswith("a.tif")]


@pytest.mark.skipif(os.name == "nt", reason="Windows lists the file until the process ends")
def test_decompressed_copy_has_no_name_and_survives_pickling(tmp_path, lazy_reading, monkeypatch):
    ms.write(tmp_path / "a.nii.gz", create_volume())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    image = ms.read(tmp_path / "a.nii.gz")
    assert [path.name for path in tmp_path.iterdir()] == ["a.nii.gz"]
    pickled = pickle.dumps(image)
    del image
    assert_same_image(pickle.loads(pickled), create_volume())


@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.8, 0.95])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_truncated_file_is_refused_in_one_line(tmp_path, suffix, kept_fraction, any_size, capfd):
    ms.write(path := tmp_path / f"a{suffix}", create_volume(dtype=np.uint16))
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(ms.InputError, match=path.name) as caught:
        ms.read(path)
    assert "\n" not in str(caught.value)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha", ".mrc.gz"])
def test_corrupt_compressed_values_are_refused(tmp_path, suffix, any_size):
    ms.write(path := tmp_path / f"a{suffix}", create_volume(dtype=np.uint16, legend={}))
    content = bytearray(path.read_bytes())
    content[-50] ^= 0x55
    path.write_bytes(content)
    with pytest.raises(ms.InputError, match=path.name):
        ms.read(path)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha", ".mrc"])
def test_header_that_claims_terabytes_is_refused(tmp_path, suffix):
    ms.write(path := tmp_path / f"a{suffix.removesuffix('.gz')}", create_volume())
    content = path.read_bytes().replace(b"11 9 6", b"30000 30000 30000")
    for dtype in ("i2", "i4"):
        content = content.replace(np.array([11, 9, 6], dtype).tobytes(), np.full(3, 30_000, dtype).tobytes())
    (tmp_path / f"a{suffix}").write_bytes(gzip.compress(content) if suffix.endswith(".gz") else content)
    with pytest.raises(ms.InputError, match="truncated"):
        ms.read(tmp_path / f"a{suffix}")


def test_text_nrrd_that_claims_terabytes_is_refused(tmp_path):
    header = "NRRD0004\ntype: float\ndimension: 3\nsizes: 30000 30000 30000\nencoding: ascii\n"
    (tmp_path / "a.nrrd").write_text(f"{header}\n1 2 3\n")
    with pytest.raises(ms.InputError, match="Size of the data"):
        ms.read(tmp_path / "a.nrrd")


def test_stem_never_names_a_parent_directory():
    assert [io.get_stem(name) for name in ("t1.nii.gz", "...nii", "..nii")] == ["t1", "...nii", "..nii"]
