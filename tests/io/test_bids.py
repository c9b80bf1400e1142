import pytest

import napari_medseg as ms
from napari_medseg import io


def create_dataset(directory, *names):
    for name in ("dataset_description.json", *names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


def test_scans_are_listed_by_subject_and_session(tmp_path):
    create_dataset(
        tmp_path,
        "sub-10/anat/sub-10_T2w.nii",
        "sub-2/ses-pre/anat/sub-2_ses-pre_FLAIR.nii.gz",
        "sub-2/ses-pre/anat/sub-2_ses-pre_T1w.nii.gz",
        "sub-2/ses-pre/anat/sub-2_ses-pre_T1w.json",
        "sub-2/ses-pre/anat/sub-2_ses-pre_part-phase_T1w.nii.gz",
        "sub-2/ses-pre/anat/sub-2_ses-pre_mod-T1w_defacemask.nii.gz",
        "sub-2/ses-pre/func/sub-2_ses-pre_task-rest_bold.nii.gz",
        "derivatives/other/sub-2/anat/sub-2_T1w.nii.gz",
    )
    assert io.is_bids_directory(tmp_path)
    assert not io.is_bids_directory(tmp_path / "sub-2")
    scans = [(scan.subject, scan.session, scan.name, list(scan.channels)) for scan in io.find_bids_scans(tmp_path)]
    assert scans == [("2", "pre", "sub-2_ses-pre", ["T1w", "FLAIR"]), ("10", None, "sub-10", ["T2w"])]


def test_each_run_is_a_scan_with_the_matching_channels(tmp_path):
    names = ["run-1_T1w", "run-2_T1w", "run-1_T2w", "run-2_T2w", "acq-fast_FLAIR"]
    create_dataset(tmp_path, *(f"sub-1/anat/sub-1_{name}.nii" for name in names))
    assert [[path.stem.removeprefix("sub-1_") for path in scan.paths] for scan in io.find_bids_scans(tmp_path)] == [
        ["run-1_T1w", "run-1_T2w", "acq-fast_FLAIR"],
        ["run-2_T1w", "run-2_T2w", "acq-fast_FLAIR"],
    ]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["sub-1/func/sub-1_task-rest_bold.nii"], "no structural image"),
        (["sub-1/anat/sub-1_T1w.nii", "sub-1/anat/sub-1_T1w.nii.gz"], "same BIDS entities"),
    ],
)
def test_invalid_dataset_is_refused(tmp_path, names, cause):
    with pytest.raises(ms.InputError, match=cause):
        io.find_bids_scans(create_dataset(tmp_path, *names))
