"""Small DICOM series, written with pydicom."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

PATIENT = "Secretname^Private"
VALUES = np.random.default_rng(0).integers(0, 3000, (5, 12, 10)).astype(np.uint16)
AXIAL = (1, 0, 0, 0, 1, 0)


def create_item(**attributes):
    """Return a sequence of one item."""
    item = Dataset()
    item.update(attributes)
    return [item]


def create_dataset(pixels, series=1, photometric="MONOCHROME2", **attributes):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = uid.CTImageStorage
    dataset.Modality = "CT"
    dataset.SeriesNumber = series
    dataset.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[str(series)])
    dataset.PatientName = dataset.PatientID = dataset.SeriesDescription = PATIENT
    dataset.PixelSpacing = [0.5, 0.75]
    dataset.set_pixel_data(pixels, photometric, min(12, 8 * pixels.itemsize))
    dataset.update(attributes)
    return dataset


def create_slice(pixels, position=(0, 0, 0), orientation=AXIAL, **attributes):
    return create_dataset(
        pixels, ImagePositionPatient=list(position), ImageOrientationPatient=list(orientation), **attributes
    )


def write_datasets(directory, datasets):
    """Write files with no extension, whose names do not follow the order of `datasets`."""
    directory.mkdir(exist_ok=True)
    for dataset, number in zip(datasets, np.random.default_rng(0).permutation(len(datasets)), strict=True):
        dataset.save_as(directory / f"IM{dataset.SeriesNumber}{number}", enforce_file_format=True)
    return directory


def write_series(directory, positions=None, orientation=AXIAL, series=1):
    """Write `VALUES`, with instance numbers that do not follow the order of the slices."""
    positions = [(-5, 7, 2 * index) for index in range(5)] if positions is None else positions
    datasets = [
        create_slice(pixels, position, orientation, series=series, InstanceNumber=3 * index % 5)
        for index, (pixels, position) in enumerate(zip(VALUES, positions, strict=True))
    ]
    return write_datasets(directory, datasets)
