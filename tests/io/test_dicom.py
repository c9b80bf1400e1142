import gzip
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from pydicom import dcmread, encaps, uid
from scipy.spatial.transform import Rotation

import napari_medseg as ms
from napari_medseg import io
from napari_medseg.core.affines import apply_affine
from napari_medseg.io import stores
from tests.io.dicom_files import AXIAL, VALUES, create_dataset, create_item, create_slice, write_datasets, write_series

MR = {"Modality": "MR", "SOPClassUID": uid.MRImageStorage}
SHUFFLED_NUMBERS = [[1, 9, 5], [3, 4, 8], [2, 6, 7]]
"""Instance numbers by volume and slice, in no regular pattern."""


def get_lps_position(image, index):
    return apply_affine(image.affine, index)[::-1]


def create_constant_slice(value, z, private=None, **attributes):
    dataset = create_slice(np.full((4, 4), value, np.uint16), (0, 0, z), **attributes)
    if private:
        group, creator, *element = private
        dataset.private_block(group, creator, create=True).add_new(*element)
    return dataset


def write_volumes(directory, get_attributes, numbers=SHUFFLED_NUMBERS):
    """Write 3 volumes of 3 slices. Each slice has the value 10 * volume index + slice index."""
    datasets = [
        create_constant_slice(10 * t + z, z, InstanceNumber=numbers[t][z], **MR | get_attributes(t, z))
        for t, z in np.ndindex(3, 3)
    ]
    return write_datasets(directory, datasets)


def list_slice_values(image):
    return np.asarray(image)[..., 0, 0].tolist()


def write_enhanced(directory, pixels, frame_groups, measures=None, **attributes):
    shared = create_item(
        PixelMeasuresSequence=create_item(PixelSpacing=[0.5, 0.75], **measures or {}),
        PlaneOrientationSequence=create_item(ImageOrientationPatient=list(AXIAL)),
    )
    groups = [
        create_item(PlanePositionSequence=create_item(ImagePositionPatient=[0, 0, z]), **group)[0]
        for z, group in frame_groups
    ]
    dataset = create_dataset(
        pixels, SharedFunctionalGroupsSequence=shared, PerFrameFunctionalGroupsSequence=groups, **attributes
    )
    return write_datasets(directory, [dataset])


SORTED_VALUES = [[0, 1, 2], [10, 11, 12], [20, 21, 22]]


# Geometry


def test_series_is_sorted_by_position(tmp_path):
    image = ms.read(write_series(tmp_path))
    np.testing.assert_array_equal(image.data, VALUES)
    np.testing.assert_allclose(get_lps_position(image, [3, 2, 4]), [-2, 8, 6])
    assert ms.read(tmp_path / "IM10").shape == (1, 12, 10)
    np.testing.assert_array_equal(io.read_dicom_files(list(tmp_path.iterdir()))["series 1 CT"].data, VALUES)


def test_tilted_gantry_gives_a_sheared_grid(tmp_path):
    image = ms.read(write_series(tmp_path, orientation=(1, 0, 0, 0, 0.8, -0.6)))
    np.testing.assert_allclose(get_lps_position(image, [3, 10, 4]), [-2, 11, 3])


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("heights", [(0, 2, 4, 9, 14), (0, 2, 4, 5, 10, 15, 20), (0, 6, 12, 14, 16)])
def test_two_slice_spacings_give_one_volume(tmp_path, monkeypatch, heights, is_lazy):
    if is_lazy:
        monkeypatch.setattr(stores, "LAZY_BYTES", 1)
    datasets = [
        create_constant_slice(
            10 * z, z, InstanceNumber=index, ImageType=["ORIGINAL", "PRIMARY", "AXIAL", "ADD"][: 3 + (z < 5)]
        )
        for index, z in enumerate(heights)
    ]
    image = ms.read(write_datasets(tmp_path, datasets))
    assert (image.spacing[0], image.lazy) == (2, is_lazy)
    assert list_slice_values(image) == list(range(0, 10 * heights[-1] + 1, 20))


@pytest.mark.parametrize("heights", [(0, 2, 4, 8, 10), (0, 2, 4, 8, 10, 12), (0, 4, 6, 8), (0, 2, 4, 8, 12)])
def test_missing_slices_are_refused(tmp_path, heights):
    datasets = [create_constant_slice(0, z, InstanceNumber=z // 2) for z in heights]
    with pytest.raises(ms.InputError, match="unevenly spaced, 2 to 4 mm"):
        ms.read(write_datasets(tmp_path, datasets))


def test_displaced_slab_is_refused(tmp_path):
    with pytest.raises(ms.InputError, match="straight line"):
        ms.read(write_series(tmp_path, [(0, 9 * (z > 2), z) for z in range(5)]))


def test_overlapping_ct_acquisitions_are_split(tmp_path):
    heights = {1: (0, 2, 4, 6, 8), 2: (5, 7, 9, 11, 13)}
    datasets = [
        create_constant_slice(number, z, AcquisitionNumber=number) for number in heights for z in heights[number]
    ]
    images = ms.read_all(write_datasets(tmp_path, datasets))
    assert sorted(map(list_slice_values, images.values())) == [[1] * 5, [2] * 5]


def test_series_are_listed_without_the_patient(tmp_path):
    write_series(write_series(tmp_path), [(-2 * index, 0, 0) for index in range(5)], (0, 1, 0, 0, 0, -1), series=4)
    assert list(ms.read_all(tmp_path)) == ["series 1 CT", "series 4 CT"]
    with pytest.raises(ms.InputError, match=r"--series.*'series 1 CT', 'series 4 CT'"):
        ms.read(tmp_path)
    np.testing.assert_allclose(get_lps_position(ms.read(tmp_path, series=4), [1, 2, 4]), [-2, 3, -1])


def test_copied_file_counts_once(tmp_path):
    shutil.copy(write_series(tmp_path) / "IM10", tmp_path / "copy.dcm")
    np.testing.assert_array_equal(ms.read(tmp_path).data, VALUES)


def test_uih_grid_is_untiled(tmp_path):
    tiles = np.kron(np.uint16([[0, 1, 2], [3, 4, 99]]), np.ones((4, 4), np.uint16))
    dataset = create_slice(tiles, ImageType=["ORIGINAL", "PRIMARY", "M", "VFRAME"])
    items = [create_item(ImagePositionPatient=[0, 0, 3 * z])[0] for z in range(5)]
    dataset.private_block(0x0065, "Image Private Header", create=True).add_new(0x51, "SQ", items)
    image = ms.read(write_datasets(tmp_path, [dataset]))
    assert (image.shape, image.spacing[0], list_slice_values(image)) == ((5, 4, 4), 3, [0, 1, 2, 3, 4])


def test_mosaic_without_its_private_header_is_refused(tmp_path):
    with pytest.raises(ms.InputError, match="private tags"):
        ms.read(write_datasets(tmp_path, [create_slice(VALUES[0], ImageType=["ORIGINAL", "PRIMARY", "MOSAIC"])]))


def test_segmentation_may_omit_empty_frames(tmp_path):
    groups = [(z, {"SegmentIdentificationSequence": create_item(ReferencedSegmentNumber=1)}) for z in (0, 6)]
    attributes = {
        "Modality": "SEG",
        "SegmentationType": "BINARY",
        "SegmentSequence": create_item(SegmentNumber=1, SegmentLabel="liver"),
    }
    image = ms.read(write_enhanced(tmp_path, np.ones((2, 4, 4), np.uint8), groups, {"SliceThickness": 2}, **attributes))
    assert (image.spacing[0], list_slice_values(image), image.legend) == (2, [1, 0, 0, 1], {1: ms.Label("liver")})


# Volumes


@pytest.mark.parametrize(
    "get_attributes",
    [
        lambda t, z: {"DiffusionBValue": 500 * t},
        lambda t, z: {"private": (0x0019, "SIEMENS MR HEADER", 0x0C, "IS", 500 * t)},
        lambda t, z: {"private": (0x0043, "GEMS_PARM_01", 0x39, "IS", [500 * t + 10**9 * (z % 2), 8, 0, 0])},
        lambda t, z: {"DiffusionBValue": 1000, "DiffusionGradientOrientation": np.eye(3)[2 - t].tolist()},
        lambda t, z: {"TriggerTime": 40 * t},
        lambda t, z: {"TriggerTime": 40 * t + z, "AcquisitionNumber": z},
        lambda t, z: {"TemporalPositionIdentifier": t + 1},
        lambda t, z: {"InversionTime": 100 * t + z},
        lambda t, z: {"Modality": "PT", "ImageIndex": 3 * t + z + 1},
        lambda t, z: {"AcquisitionDate": f"2020010{1 + (t > 0)}", "AcquisitionTime": f"{(23 + t) % 24:02}000{z}"},
    ],
)
def test_volumes_are_sorted_whatever_the_instance_numbers(tmp_path, get_attributes):
    assert list_slice_values(ms.read(write_volumes(tmp_path, get_attributes))) == SORTED_VALUES


@pytest.mark.parametrize("numbers", [[[1, 3, 2], [6, 4, 5], [7, 8, 9]], [[1, 4, 7], [2, 5, 8], [3, 6, 9]]])
def test_regular_instance_numbers_keep_the_order_of_acquisition(tmp_path, numbers):
    image = ms.read(write_volumes(tmp_path, lambda t, z: {"DiffusionBValue": 1000 * (t == 1)}, numbers))
    assert list_slice_values(image) == SORTED_VALUES


@pytest.mark.parametrize("numbers", [SHUFFLED_NUMBERS, [[None] * 3] * 3])
def test_undecidable_volumes_are_refused(tmp_path, numbers):
    with pytest.raises(ms.InputError, match="which belong to one volume"):
        ms.read(write_volumes(tmp_path, lambda t, z: {}, numbers))


def test_different_b_values_are_never_one_volume(tmp_path):
    with pytest.raises(ms.InputError, match="b-value"):
        ms.read(write_volumes(tmp_path, lambda t, z: {"DiffusionBValue": 500 * (t + (z == 1)), "TriggerTime": t}))


@pytest.mark.parametrize(
    "get_attributes",
    [
        lambda t, z: {"EchoTime": 5 + t / 10},
        lambda t, z: {"EchoNumbers": t + 9},
        lambda t, z: {"ImageType": ["DERIVED", "PRIMARY", "DIXON", ("FAT", "IN_PHASE", "WATER")[t]]},
        lambda t, z: {"private": (0x0043, "GEMS_PARM_01", 0x2F, "SS", t)},
    ],
    ids=["echo time", "echo number", "image type", "ge component"],
)
def test_contrasts_are_separate_images(tmp_path, get_attributes):
    images = ms.read_all(write_volumes(tmp_path, get_attributes))
    assert sorted(map(list_slice_values, images.values())) == SORTED_VALUES


def test_echo_time_may_vary_slightly_between_slices(tmp_path):
    datasets = [create_constant_slice(z, z, EchoTime=100 + z / 10, **MR) for z in range(3)]
    assert list_slice_values(ms.read(write_datasets(tmp_path, datasets))) == [0, 1, 2]


@pytest.mark.parametrize("has_indices", [True, False])
def test_enhanced_frames_follow_dimension_indices(tmp_path, has_indices):
    order = np.random.default_rng(0).permutation(list(np.ndindex(3, 3))).tolist()
    groups = [
        (z, {"FrameContentSequence": create_item(DimensionIndexValues=[z + 1, t + 1])} if has_indices else {})
        for t, z in order
    ]
    write_enhanced(tmp_path, np.uint16([np.full((4, 4), 10 * t + z) for t, z in order]), groups, InstanceNumber=1)
    if has_indices:
        assert list_slice_values(ms.read(tmp_path)) == SORTED_VALUES
    else:
        with pytest.raises(ms.InputError, match="which belong to one volume"):
            ms.read(tmp_path)


def test_gated_spect_is_indexed_by_time_slot_and_slice(tmp_path):
    pixels = np.uint16([np.full((4, 4), 10 * t + z) for z, t in np.ndindex(3, 3)])
    vectors = {"TimeSlotVector": [1, 2, 3] * 3, "SliceVector": [1, 1, 1, 2, 2, 2, 3, 3, 3]}
    image = ms.read(write_datasets(tmp_path, [create_slice(pixels, Modality="NM", SpacingBetweenSlices=5, **vectors)]))
    assert (list_slice_values(image), image.spacing[0]) == (SORTED_VALUES, 5)


@pytest.mark.parametrize(
    ("get_attributes", "expected"),
    [
        (lambda t, z: {"TriggerTime": 40 * t, "RepetitionTime": 3, "ScanningSequence": "GR"}, 0.04),
        (lambda t, z: {"AcquisitionNumber": t, "RepetitionTime": 2000, "ScanningSequence": "EP"}, 2),
        (lambda t, z: {"AcquisitionNumber": t, "RepetitionTime": 3, "ScanningSequence": "GR"}, None),
        (lambda t, z: {"Modality": "PT", "FrameReferenceTime": 1000 * t**2}, None),
    ],
)
def test_frame_seconds_is_the_interval_between_volumes(tmp_path, get_attributes, expected):
    assert ms.read(write_volumes(tmp_path, get_attributes)).frame_seconds == expected


# Values


def test_each_enhanced_frame_has_its_own_rescale(tmp_path):
    groups = [
        (-3 * index, {"PixelValueTransformationSequence": create_item(RescaleSlope=index + 1, RescaleIntercept=-1000)})
        for index in range(5)
    ]
    image = ms.read(write_enhanced(tmp_path, VALUES, groups, ImageType=["ORIGINAL", "PRIMARY", "MOSAIC"]))
    np.testing.assert_array_equal(image.data[::-1], VALUES * np.arange(1, 6)[:, None, None] - 1000)
    np.testing.assert_allclose(get_lps_position(image, [0, 2, 4]), [3, 1, -12])


def test_modality_lut_is_applied(tmp_path):
    lut = create_item()
    lut[0].add_new("LUTDescriptor", "SS", [3, -1, 16])
    lut[0].add_new("LUTData", "US", [5, 10, 60000])
    image = ms.read(write_datasets(tmp_path, [create_slice(np.int16([[-9, -1, 0, 1, 9]]), ModalityLUTSequence=lut)]))
    assert image.data.ravel().tolist() == [5, 5, 10, 60000, 60000]


def test_display_attributes_are_kept_and_values_are_not_inverted(tmp_path):
    dataset = create_slice(VALUES[0], photometric="MONOCHROME1", WindowCenter=[40, 300], WindowWidth=[80, 1500])
    image = ms.read(write_datasets(tmp_path, [dataset]))
    assert (image.window, image.inverted) == ((0, 80), True)
    np.testing.assert_array_equal(image.data[0], VALUES[0])


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.RLELossless, None),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEGLosslessSV1, lambda values: imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=12)),
        (uid.JPEG2000Lossless, lambda values: imagecodecs.jpeg2k_encode(values, codecformat="j2k", reversible=True)),
    ],
    ids=["rle", "jpeg-ls", "jpeg", "jpeg 2000"],
)
def test_compressed_signed_pixels_are_decoded(tmp_path, syntax, encode):
    values = VALUES[0].astype(np.int16) - 1500
    dataset = create_slice(values, RescaleIntercept=-1024, RescaleSlope=1)
    if encode is None:
        dataset.compress(syntax)
    else:
        dataset.PixelData = encaps.encapsulate([bytes(encode(values.view(np.uint16) & 0xFFF))])
        dataset.file_meta.TransferSyntaxUID = syntax
    np.testing.assert_array_equal(ms.read(write_datasets(tmp_path, [dataset])).data[0], values - 1024, strict=True)


# Damaged files


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("damage", [None, {"Rows": 60000, "Columns": 60000}, {"NumberOfFrames": 2**31 - 1}])
def test_damaged_file_is_refused_on_opening(tmp_path, monkeypatch, is_compressed, damage):
    monkeypatch.setattr(stores, "LAZY_BYTES", 1)
    dataset = create_slice(VALUES[0], **damage or {})
    if is_compressed:
        dataset.PixelData = encaps.encapsulate([bytes(imagecodecs.jpegls_encode(VALUES[0]))])
        dataset.file_meta.TransferSyntaxUID = uid.JPEGLSLossless
    path = write_datasets(tmp_path, [dataset]) / "IM10"
    if damage is None:
        path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ms.InputError, match="IM10"):
        ms.read(tmp_path)


# dcm2niix as the reference


def assert_matches_dcm2niix(directory, output_directory):
    """Compare in world coordinates, since dcm2niix reverses the rows."""
    executable = shutil.which("dcm2niix", path=Path(sys.executable).parent)
    subprocess.run([executable, "-b", "n", "-z", "n", "-f", "reference", "-o", output_directory, directory], check=True)
    expected = ms.read(output_directory / "reference.nii")
    actual = ms.read(directory)
    assert actual.shape == expected.shape
    indices = np.indices(actual.spatial_shape).reshape(3, -1).T
    expected_indices = apply_affine(np.linalg.solve(expected.affine, actual.affine), indices)
    np.testing.assert_allclose(expected_indices, expected_indices.round(), atol=0.01)
    expected_values = expected.data[..., *expected_indices.round().astype(int).T]
    np.testing.assert_array_equal(actual.data[..., *indices.T], expected_values)
    return actual


@pytest.mark.parametrize("volume_count", [1, 3])
def test_oblique_series_matches_dcm2niix(tmp_path, volume_count):
    axes = Rotation.from_rotvec([0.9, 0.2, -0.4]).as_matrix().round(6)
    attributes = {"RescaleSlope": 2, "RescaleIntercept": -100, "SliceThickness": 3, "RepetitionTime": 2000, **MR}
    datasets = [
        create_slice(
            VALUES[z] + t,
            ([4, 5, 6] - 3 * z * axes[2]).round(4),
            axes[:2].ravel(),
            InstanceNumber=5 * t + z + 1,
            TemporalPositionIdentifier=t + 1,
            **attributes,
        )
        for t, z in np.ndindex(volume_count, 5)
    ]
    assert_matches_dcm2niix(write_datasets(tmp_path / "series", datasets), tmp_path)


def test_siemens_mosaics_match_dcm2niix(tmp_path):
    """The headers are those of nibabel's sample files."""
    datasets = []
    for b_value in (0, 1000):
        with gzip.open(files("nibabel") / f"nicom/tests/data/siemens_dwi_{b_value}.dcm.gz") as file:
            dataset = dcmread(file)
        dataset.Rows = dataset.Columns = 7 * 16
        dataset.PixelData = np.random.default_rng(b_value).integers(0, 4096, (112, 112), np.uint16).tobytes()
        datasets.append(dataset)
    assert assert_matches_dcm2niix(write_datasets(tmp_path / "series", datasets), tmp_path).shape == (2, 48, 16, 16)
