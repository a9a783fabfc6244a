"""The named arrays in HDF5, npz and npy files, known by their headers and read only on demand."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.cells import quote
from ppdm_mpi.data.limits import MAX_COLUMNS, check_bytes
from ppdm_mpi.data.readers.bytestream import reading
from ppdm_mpi.errors import InputError

#: What an array or attribute that names a matrix's columns is called.
NAME_LISTS = ("columns", "feature_names", "column_names", "colnames", "names")
#: Room for the names and types of the most columns allowed.
_MOST_HEADER_BYTES = 64 * MAX_COLUMNS


class Array(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    #: Yields the array in order, so many rows at a time.
    batches: Callable[[int], Iterator[NDArray[Any]]]


@contextmanager
def hdf5_arrays(file: str) -> Iterator[dict[str, Array]]:
    """Every dataset, by its path. Data that lies in other files is refused."""
    import h5py

    arrays: dict[str, Array] = {}

    def visit(group: Any, prefix: str) -> None:
        if "pandas_type" in group.attrs:
            cause = "this is a pandas HDFStore, which holds pickles; save the table with to_parquet or to_csv"
            raise InputError(cause, file=file)
        note_names(group, prefix)
        for name in group:
            link = group.get(name, getlink=True)
            if isinstance(link, h5py.SoftLink):
                continue
            item = group[name] if isinstance(link, h5py.HardLink) else None
            if item is None or (isinstance(item, h5py.Dataset) and (item.is_virtual or item.external)):
                raise InputError(f"{quote(prefix + name)} links to another file, which is refused", file=file)
            if isinstance(item, h5py.Group) and item.id not in seen:
                seen.add(item.id)
                visit(item, f"{prefix}{name}/")
            elif isinstance(item, h5py.Dataset) and item.shape:
                arrays[prefix + name] = Array(item.shape, item.dtype, partial(_slices, item))
                note_names(item, prefix)
            if len(arrays) + len(seen) > MAX_COLUMNS:
                raise InputError(f"there are more arrays than the limit of {MAX_COLUMNS:,}", file=file)

    def note_names(item: Any, prefix: str) -> None:
        for key in NAME_LISTS:
            if key in item.attrs and (names := np.asarray(item.attrs[key])).ndim == 1:
                arrays.setdefault(prefix + key, Array(names.shape, names.dtype, partial(_slices, names)))

    with reading(file, "HDF5 file", Exception), h5py.File(file, "r", locking=False) as root:
        seen = {root["/"].id}
        visit(root, "")
        yield arrays


@contextmanager
def numpy_arrays(file: str, zipped: bool) -> Iterator[dict[str, Array]]:
    """The arrays of an npz file, or the one of an npy file. Nothing is unpickled."""
    with reading(file, "NumPy file", Exception), ExitStack() as stack:
        openers: dict[str, Callable[[], IO[bytes]]] = {"data": lambda: open(file, "rb")}  # noqa: SIM115
        if zipped:
            archive = stack.enter_context(zipfile.ZipFile(file))
            openers = {
                name[:-4]: partial(archive.open, name) for name in archive.namelist() if name.endswith(".npy")
            }
        arrays = {}
        for name, opener in openers.items():
            if (array := _npy_array(file, name, opener)).shape:
                arrays[name] = array
        yield arrays


def _slices(array: Any, step: int) -> Iterator[NDArray[Any]]:
    return (array[start : start + step] for start in range(0, len(array), step))


def _npy_array(file: str, name: str, opener: Callable[[], IO[bytes]]) -> Array:
    npy = np.lib.format
    with opener() as stream:
        version = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, by_columns, dtype = read_header(stream, max_header_size=_MOST_HEADER_BYTES)
        offset = stream.tell()

    def whole() -> NDArray[Any]:
        check_bytes(math.prod(shape) * dtype.itemsize, "its arrays", file)
        with opener() as stream:
            return npy.read_array(stream, max_header_size=_MOST_HEADER_BYTES)

    def batches(step: int) -> Iterator[NDArray[Any]]:
        if dtype.hasobject:
            raise InputError(
                f"the array {quote(name)} holds Python objects, which only unpickling could read; "
                "save it with .astype(float) or .astype(str)",
                file=file,
            )
        if by_columns:
            yield from _slices(whole(), step)
            return
        with opener() as stream:
            stream.seek(offset)
            for rows in (min(step, shape[0] - start) for start in range(0, shape[0], step)):
                data = stream.read(rows * math.prod(shape[1:]) * dtype.itemsize)
                yield np.frombuffer(data, dtype).reshape(rows, *shape[1:])

    if version >= (3, 0) and not dtype.hasobject:  # only NumPy's whole read decodes its Unicode names
        array = whole()
        return Array(shape, array.dtype, partial(_slices, array))
    return Array(shape, dtype, batches)
