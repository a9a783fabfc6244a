"""The one shape that all stored HDF5 files have, and its cautious reader.

The root's attributes are `format` ("ppdm-" and the kind), `format_version`, `written_by` and `checksum`.
The dataset `meta` holds UTF-8 JSON; every other dataset is a plain array of numbers.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi import __version__
from ppdm_mpi.errors import InputError
from ppdm_mpi.storage.atomic import PathLike, replacing

_RAW_MARK = re.compile(rb"\x89HDF.*?format\0.{,32}?(ppdm-[a-z-]+)", re.DOTALL)


@dataclass(frozen=True)
class FileContents:
    path: str
    version: int
    meta: Any
    arrays: dict[str, NDArray[Any]]

    def array(self, name: str, shape: Sequence[int | None]) -> NDArray[Any]:
        """The finite array `name`, which must have this shape. None allows any length."""
        found = self.arrays.get(name)
        if found is None:
            raise self.damaged(f"it has no array {name!r}")
        if found.ndim != len(shape) or any(
            n not in (None, m) for n, m in zip(shape, found.shape, strict=True)
        ):
            raise self.damaged(f"its array {name!r} has the shape {found.shape}, not {tuple(shape)}")
        if not np.isfinite(found).all():
            raise self.damaged(f"its array {name!r} holds NaN or infinity")
        return found

    def damaged(self, cause: str) -> InputError:
        return InputError(f"the file is damaged: {cause}", file=self.path)


def write_file(
    path: PathLike,
    kind: str,
    version: int,
    meta: Any,
    arrays: Mapping[str, NDArray[Any]],
    private: bool = False,
    marks: Mapping[str, bool] | None = None,
) -> None:
    """Write atomically. A "/" in an array's name makes a group. `marks` become the root's attributes."""
    import h5py

    contents = {"meta": np.frombuffer(json.dumps(meta).encode(), np.uint8)}
    contents.update((name, np.asarray(array, order="C")) for name, array in arrays.items())
    # Built in memory, because the HDF5 library does not recover cleanly from a full disk.
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file.attrs["format"] = np.bytes_(f"ppdm-{kind}")
        file.attrs["format_version"] = version
        file.attrs["written_by"] = np.bytes_(f"ppdm-mpi {__version__}")
        file.attrs["checksum"] = np.bytes_(_checksum(contents))
        for name, mark in (marks or {}).items():
            file.attrs[name] = np.uint8(mark)
        for name, array in contents.items():
            file.create_dataset(name, data=array, track_times=False)
    with replacing(path, private) as temporary:
        temporary.write_bytes(image.getbuffer())


def read_file(path: PathLike, kind: str, version: int) -> FileContents:
    """Read a whole file of this kind and at most this format version."""
    import h5py

    name = os.fspath(path)
    if not os.path.isfile(name):
        cause = "it is not a plain file" if os.path.exists(name) else "there is no such file"
        raise InputError(f"cannot read the {kind}: {cause}", file=name)
    if not os.access(name, os.R_OK):
        raise InputError(f"cannot read the {kind}: permission denied", file=name)
    try:
        if not h5py.is_hdf5(name):
            raise InputError(f"this is not a ppdm {kind} file (it is not HDF5)", file=name)
        # Read through a stream, so that HDF5 takes no lock, and cannot clash with a handle that is open.
        with open(name, "rb") as stream, h5py.File(stream, "r") as file:
            found = _checked_version(file.attrs, name, kind, version)
            arrays = _read_group(file, "", name, [os.path.getsize(name)])
            if file.attrs.get("checksum") != _checksum(arrays).encode():
                raise ValueError("its checksum does not match its contents")
        return FileContents(name, found, json.loads(arrays.pop("meta").tobytes()), arrays)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise InputError(f"the file is damaged: {error}", file=name) from error


def stored_kind(path: PathLike) -> str | None:
    """The kind that ppdm marked this file with, such as "model". None if ppdm did not write it.

    A file that is cut short cannot be opened, but still has the root's attributes near its start.
    """
    import h5py

    try:
        with open(path, "rb") as stream:
            try:
                with h5py.File(stream, "r") as file:
                    found = _format_of(file.attrs)
            except (OSError, KeyError, ValueError, RuntimeError, OverflowError):
                stream.seek(0)
                mark = _RAW_MARK.match(stream.read(2048))
                found = mark[1].decode() if mark else ""
    except OSError:
        return None
    return found.removeprefix("ppdm-") if found.startswith("ppdm-") else None


def _format_of(attributes: Any) -> str:
    # Only fixed-size attributes are read: damage in the heap behind the others can hang the library.
    if "format" in attributes and attributes.get_id("format").dtype.kind == "S":
        return bytes(attributes["format"]).decode(errors="replace")
    return ""


def _checked_version(attributes: Any, path: str, kind: str, newest: int) -> int:
    found = _format_of(attributes)
    if found != f"ppdm-{kind}":
        other = f", but a {found[5:]} file" if found.startswith("ppdm-") else ""
        raise InputError(f"this is not a ppdm {kind} file{other}", file=path)
    version = int(attributes["format_version"])
    if version > newest:
        raise InputError(
            f"the {kind} has format version {version}, and this release reads up to {newest}; "
            "install a newer ppdm-mpi",
            file=path,
        )
    if version < 1:
        raise ValueError(f"its format version is {version}")
    return version


def _read_group(group: Any, prefix: str, path: str, budget: list[int]) -> dict[str, NDArray[Any]]:
    """Nothing is compressed, so the arrays together cannot outgrow the file: `budget` is what is left."""
    import h5py

    if prefix.count("/") > 4:
        raise ValueError("its groups are nested too deeply")
    arrays = {}
    for name in group:
        outside = InputError(f"{prefix}{name} links to data elsewhere, which is refused", file=path)
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise outside
        item = group[name]
        budget[0] -= 16
        if isinstance(item, h5py.Group) and budget[0] > 0:
            arrays.update(_read_group(item, f"{prefix}{name}/", path, budget))
            continue
        if not isinstance(item, h5py.Dataset) or item.dtype.kind not in "biuf" or item.shape is None:
            raise ValueError(f"{prefix}{name} is not an array of numbers")
        if item.is_virtual or item.external:
            raise outside
        budget[0] -= item.nbytes
        if budget[0] < 0:
            raise ValueError(f"{prefix}{name} declares more data than the file holds")
        arrays[prefix + name] = np.asarray(item[()])
    return arrays


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> str:
    """Finds accidents, such as a bad copy. It does not authenticate the file."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
