"""The zip archive of a bundle, and the readers of the files in it."""

import os
import posixpath
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from ...core.errors import InputError
from ..errors import translate_read_errors
from . import mrml

_MAX_TEXT_BYTES = 2**28
_UTF8_NAME_FLAG = 0x800


class BundleArchive:
    """File names are relative to the MRML file, as in its storage nodes."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path = path
        self._archive = archive
        self._members = {_decode_name(member): member for member in archive.infolist()}
        scene_names = [name for name in self._members if name.lower().endswith(".mrml") and "__MACOSX" not in name]
        if not scene_names:
            raise InputError(f"{path} holds no .mrml file, so it is not a 3D Slicer bundle; save the scene again.")
        scene_name = min(scene_names, key=lambda name: name.count("/"))
        self._root = posixpath.dirname(scene_name)
        self.scene = mrml.Scene(self.read_bytes(posixpath.basename(scene_name)))

    def __contains__(self, file_name: str | None) -> bool:
        return file_name is not None and self._get_member_name(file_name) in self._members

    def read_bytes(self, file_name: str) -> bytes:
        member = self._get_member(file_name)
        if member.file_size > _MAX_TEXT_BYTES:
            raise InputError(f"{file_name} in {self.path} claims {member.file_size:,} bytes of text; save it again.")
        return self._archive.read(member)

    def read_file[Value](self, file_name: str | None, read: Callable[[Path], Value]) -> Value:
        """Return `read` of a temporary copy of one file. The result must not depend on that copy."""
        member = self._get_member(file_name)
        # The archive never determines the path, so a member cannot be written outside the directory.
        suffixes = [suffix for suffix in PurePosixPath(member.filename).suffixes[-2:] if suffix[1:].isalnum()]
        # A killed process leaves the copy behind, so it goes where the scan already is, and not to a shared directory.
        parent = self.path.parent if os.access(self.path.parent, os.W_OK) else None
        with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=parent) as directory:
            temporary_path = Path(directory, "node" + "".join(suffixes))
            try:
                with translate_read_errors(temporary_path):
                    with self._archive.open(member) as source, temporary_path.open("wb") as target:
                        shutil.copyfileobj(source, target, 2**20)
                    return read(temporary_path)
            except InputError as error:
                raise InputError(str(error).replace(str(temporary_path), str(file_name))) from None

    def _get_member(self, file_name: str | None) -> zipfile.ZipInfo:
        if file_name is None or file_name not in self:
            raise InputError(f"Its file{f' {file_name}' if file_name else ''} is not in the bundle.")
        return self._members[self._get_member_name(file_name)]

    def _get_member_name(self, file_name: str) -> str:
        return posixpath.normpath(posixpath.join(self._root, file_name))


def _decode_name(member: zipfile.ZipInfo) -> str:
    """Slicer stores names in UTF-8, without always setting the flag that says so."""
    if member.flag_bits & _UTF8_NAME_FLAG:
        return member.filename
    return member.filename.encode("cp437").decode(errors="replace")
