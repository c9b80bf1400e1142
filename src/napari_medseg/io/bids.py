"""The anatomical scans of a BIDS dataset."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import InputError
from .registry import PathLike, get_natural_sort_key, resolve_existing_path

_CONTRASTS = ("T1w", "UNIT1", "T2w", "PDw", "PD", "FLAIR", "T2starw", "PDT2", "inplaneT1", "inplaneT2")
"""The suffixes of structural images, in their order of preference as the main channel."""
_FILE_NAME = re.compile(r"((?:[a-zA-Z]+-[a-zA-Z0-9+]+_)+)([a-zA-Z0-9]+)\.nii(?:\.gz)?")


@dataclass(frozen=True)
class BidsScan:
    """The images of one subject in one session, as acquired: they may have different grids.

    Attributes
    ----------
    subject, session
        The labels, without "sub-" and "ses-". `session` is None in a dataset without sessions.
    name
        The entities of the main image, such as "sub-01_ses-pre_run-2". It is unique within the dataset.
    channels
        The path of each contrast by its suffix, such as "T1w". The main image is first.
    """

    subject: str
    session: str | None
    name: str
    channels: Mapping[str, Path]

    @property
    def paths(self) -> list[Path]:
        return list(self.channels.values())


@dataclass(frozen=True)
class _AnatomicalFile:
    path: Path
    entities: Mapping[str, str]
    contrast: str


def is_bids_directory(path: PathLike) -> bool:
    directory = Path(path).expanduser()
    return (directory / "dataset_description.json").is_file() and any(directory.glob("sub-*/"))


def find_bids_scans(directory: PathLike) -> list[BidsScan]:
    """List the structural scans of a BIDS dataset, by subject and session.

    Each image of a session's preferred contrast is one scan, so repeated runs are separate scans. Its other channels
    are the images that share the most entities with it. Derivatives, phase images and masks are ignored.
    """
    directory = resolve_existing_path(directory)
    files_by_session = defaultdict(list)
    paths = [*directory.glob("sub-*/anat/sub-*"), *directory.glob("sub-*/ses-*/anat/sub-*")]
    for path in sorted(paths, key=lambda path: get_natural_sort_key(path.as_posix())):
        if (file := _parse_file_name(path)) is not None:
            files_by_session[path.parent].append(file)
    scans = [scan for files in files_by_session.values() for scan in _group_channels(files)]
    if not scans:
        raise InputError(
            f"{directory} has no structural image such as sub-01/anat/sub-01_T1w.nii.gz; give the root of a dataset."
        )
    name, count = Counter(scan.name for scan in scans).most_common(1)[0]
    if count > 1:
        duplicates = " and ".join(str(scan.paths[0]) for scan in scans if scan.name == name)
        raise InputError(f"{duplicates} have the same BIDS entities; remove or rename all but one.")
    return scans


def _parse_file_name(path: Path) -> _AnatomicalFile | None:
    match = _FILE_NAME.fullmatch(path.name)
    if match is None or match[2] not in _CONTRASTS:
        return None
    entities = dict(re.findall(r"([^-_]+)-([^_]+)", match[1]))
    return _AnatomicalFile(path, entities, match[2]) if entities.get("part", "mag") == "mag" else None


def _group_channels(files: list[_AnatomicalFile]) -> list[BidsScan]:
    main_contrast, *other_contrasts = sorted({file.contrast for file in files}, key=_CONTRASTS.index)
    scans = []
    for main_file in (file for file in files if file.contrast == main_contrast):
        channels = {main_contrast: main_file.path}
        for contrast in other_contrasts:
            candidates = [file for file in files if file.contrast == contrast]
            differences = [len(file.entities.items() ^ main_file.entities.items()) for file in candidates]
            channels[contrast] = candidates[differences.index(min(differences))].path
        name = "_".join(f"{key}-{value}" for key, value in main_file.entities.items())
        scans.append(BidsScan(main_file.entities["sub"], main_file.entities.get("ses"), name, channels))
    return scans
