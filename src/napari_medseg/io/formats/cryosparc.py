"""cryoSPARC's particle datasets (.cs), converted to a RELION table."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image
from .star.image_names import IMAGE_NAME, ImageNames
from .star.reading import create_particle_image
from .star.stack_paths import resolve_stack_paths

_Fields = dict[str, NDArray[Any]]

_OPTICS_COLUMNS = {
    "blob/psize_A": "rlnImagePixelSize",
    "ctf/accel_kv": "rlnVoltage",
    "ctf/cs_mm": "rlnSphericalAberration",
    "ctf/amp_contrast": "rlnAmplitudeContrast",
}
_PARTICLE_COLUMNS = {"ctf/df1_A": "rlnDefocusU", "ctf/df2_A": "rlnDefocusV", "ctf/bfactor": "rlnCtfBfactor"}
_RADIAN_COLUMNS = {"ctf/df_angle_rad": "rlnDefocusAngle", "ctf/phase_shift_rad": "rlnPhaseShift"}
_REQUIRED_FIELDS = ("blob/path", "ctf/df1_A")


def read(path: Path) -> Image:
    fields, _ = _read_joined_fields(path)
    names = _get_image_names(path, fields)
    return create_particle_image(_create_table(fields, names), names, resolve_stack_paths(path, names))


def list_source_files(path: Path) -> list[Path]:
    fields, paths = _read_joined_fields(path)
    return [*paths, *resolve_stack_paths(path, _get_image_names(path, fields))]


def _read_fields(path: Path) -> _Fields:
    with path.open("rb") as file:
        if b"CSDAT" in file.read(8):
            raise InputError(f"{path} is a compressed cryoSPARC dataset; export the particles from their job.")
    records = np.load(path, mmap_mode="r")  # mapping checks the header against the file size
    if records.dtype.names is None or records.ndim != 1:
        raise InputError(f"{path} holds no table; give a .cs file of particles.")
    return {name: np.array(records[name]) for name in records.dtype.names}


def _read_joined_fields(path: Path) -> tuple[_Fields, list[Path]]:
    """A job saves the fields that it did not change in a passthrough file, whose rows are matched by uid."""
    fields = _read_fields(path)
    paths = [path]
    for passthrough_path in sorted(path.parent.glob("*passthrough_particles*.cs")):
        if "uid" not in fields or all(name in fields for name in _REQUIRED_FIELDS):
            break
        passthrough = _read_fields(passthrough_path)
        row_indices = pd.Index(passthrough["uid"]).get_indexer(fields["uid"])
        if passthrough_path != path and (row_indices >= 0).all():
            fields = {name: values[row_indices] for name, values in passthrough.items()} | fields
            paths.append(passthrough_path)
    return fields, paths


def _get_image_names(path: Path, fields: _Fields) -> ImageNames:
    if "blob/path" not in fields or not len(fields["blob/path"]):
        raise InputError(
            f"{path} has no rows with a blob/path; give the .cs file of extracted particles, "
            "with its passthrough file in the same directory."
        )
    file_indices, stored_names = pd.factorize(fields["blob/path"].astype(object))
    # An exported dataset marks its paths with ">".
    file_names = [os.fsdecode(name).removeprefix(">") for name in stored_names]
    return ImageNames(file_names, file_indices, fields["blob/idx"].astype(np.int64) + 1)


def _create_table(fields: _Fields, names: ImageNames) -> dict[str, pd.DataFrame]:
    optics_columns = {column: fields[name] for name, column in _OPTICS_COLUMNS.items() if name in fields}
    exposure_groups = fields.get("ctf/exp_group_id", np.zeros(len(names.file_indices)))
    settings = np.column_stack([exposure_groups, *optics_columns.values()])
    _, first_indices, group_indices = np.unique(settings, axis=0, return_index=True, return_inverse=True)
    optics = {
        "rlnOpticsGroup": np.arange(len(first_indices)) + 1,
        **{column: values[first_indices] for column, values in optics_columns.items()},
    }
    particles = {
        IMAGE_NAME: names.format_column(),
        "rlnOpticsGroup": group_indices + 1,
        **{column: fields[name] for name, column in _PARTICLE_COLUMNS.items() if name in fields},
        **{column: np.degrees(fields[name]) for name, column in _RADIAN_COLUMNS.items() if name in fields},
    }
    if "location/micrograph_path" in fields:
        particles["rlnMicrographName"] = list(map(os.fsdecode, fields["location/micrograph_path"]))
    if "uid" in fields:
        particles["cryosparcUid"] = fields["uid"]
    return {"optics": pd.DataFrame(optics), "particles": pd.DataFrame(particles)}
