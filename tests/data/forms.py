"""One table, and the ways in which people save it."""

import bz2
import gzip
import lzma

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyreadstat

from ppdm_mpi.jobs.streaming import stream_encoded


def sample(rows=40, seed=0, text=True):
    """Measurements with gaps and, with `text`, a column of categories and a label in words."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "dose": rng.normal(5, 2, rows).round(3),
            "weight": rng.normal(0, 2000, rows).round(1),
            "visits": rng.integers(0, 6, rows),
        }
    )
    sick = frame["dose"] + rng.normal(0, 1, rows) > 5
    if not text:
        return frame.assign(outcome=sick.astype(int))
    frame["ward"] = rng.choice(["Süd", "east wing", "north, old"], rows)
    frame.loc[[3, 7], "weight"] = np.nan
    frame.loc[5, "ward"] = None
    return frame.assign(outcome=np.where(sick, "sick", "well"))


def _text(change=lambda text: text, encoding="utf-8", pack=bytes, index=False, **style):
    return lambda frame, path: path.write_bytes(
        pack(change(frame.to_csv(index=index, **style)).encode(encoding))
    )


def _arff(sparse):
    def save(frame, path):
        def cell(value):
            return "?" if pd.isna(value) else repr(value)

        lines = ["% a remark", "@RELATION 'a ward'", ""]
        zeros = []
        for name, column in frame.items():
            levels = [] if column.dtype.kind in "fi" else sorted(column.dropna().unique())
            lines.append(
                f"@attribute '{name}' " + ("{" + ", ".join(map(repr, levels)) + "}" if levels else "real")
            )
            zeros.append(levels[0] if levels else 0)
        lines += ["@data", "% it's the rows"]
        for row in frame.itertuples(index=False):
            entries = (f"{j} {cell(value)}" for j, value in enumerate(row) if value != zeros[j])
            lines.append("{" + ", ".join(entries) + "}" if sparse else ", ".join(map(cell, row)))
        path.write_text("\n".join(lines), encoding="utf-8")

    return save


def _workbook(frame, path):
    book = openpyxl.Workbook()
    book.active.append(["Remarks on the next sheet"])
    sheet = book.create_sheet("rows")
    for row in (["Ward report"], [], list(frame), *frame.itertuples(index=False)):
        sheet.append([None, *(None if pd.isna(value) else value for value in row)])
    book.save(path)


def _vectors(frame):
    return {
        name: column.to_numpy()
        if column.dtype.kind in "fi"
        else np.char.encode(column.fillna("").to_numpy(str))
        for name, column in frame.items()
    }


def _records(frame):
    return np.rec.fromarrays(list(_vectors(frame).values()), names=list(frame))


def _hdf5(arrays, names=False):
    def save(frame, path):
        with h5py.File(path, "w") as file:
            file.update(arrays(frame))
            if names:
                file["X"].attrs["columns"] = list(frame)[:-1]

    return save


def _numpy(write):
    def save(frame, path):
        with open(path, "wb") as file:
            write(file, frame)

    return save


def _matrix(frame):
    return {"X": frame.iloc[:, :-1].to_numpy(), "y": frame.iloc[:, -1].to_numpy()}


def _libsvm(frame, path):
    rows = (
        f"{row[-1]:+d} " + " ".join(f"{j}:{value!r}" for j, value in enumerate(row[:-1], 1) if value)
        for row in frame.itertuples(index=False)
    )
    path.write_text("\n".join(rows))


#: Forms that keep names and text.
FORMS = {
    "plain": _text(),
    "gzip": _text(pack=gzip.compress),
    "bzip2": _text(pack=bz2.compress),
    "bzip2 -1": _text(pack=lambda data: bz2.compress(data, 1)),
    "xz": _text(pack=lzma.compress),
    "semicolons and decimal commas": _text(sep=";", decimal=","),
    "tabs": _text(sep="\t"),
    "runs of spaces": _text(lambda text: text.replace(" ", "   "), sep=" ", na_rep="NA"),
    "all quoted": _text(quoting=1),
    "BOM and CRLF": _text(encoding="utf-8-sig", lineterminator="\r\n"),
    "CR alone": _text(lineterminator="\r"),
    "UTF-16": _text(encoding="utf-16", sep="\t", lineterminator="\r\n"),
    "UTF-16 without a mark": _text(encoding="utf-16-be"),
    "Windows": _text(encoding="cp1252"),
    "titles": _text(lambda text: "Ward report, 2024\nExported by the lab\n\n" + text),
    "blank rows": _text(lambda text: text.replace("\n", "\n\n,,,,\n")),
    "question marks": _text(na_rep="?"),
    "stray spaces": _text(lambda text: text.replace(";", " ; "), sep=";", float_format="%.4f"),
    "pandas index": _text(index=True),
    "R row names": _text(lambda text: text.removeprefix(","), index=True, na_rep="NA"),
    "a separator at each end": _text(lineterminator=",\n"),
    "ARFF": _arff(sparse=False),
    "sparse ARFF": _arff(sparse=True),
    "Parquet": lambda frame, path: frame.astype({"outcome": "category"}).to_parquet(path),
    "Parquet with an index": lambda frame, path: frame.set_axis(frame.index**2).to_parquet(path),
    "Feather": lambda frame, path: frame.astype({"outcome": "category"}).to_feather(path),
    "SPSS": pyreadstat.write_sav,
    "Stata": pyreadstat.write_dta,
    "a row of units": _text(lambda text: text.replace("\n", "\nmg,g,1/year,,\n", 1)),
    "workbook": _workbook,
    "HDF5 records": _hdf5(lambda frame: {"study/rows": _records(frame)}),
    "npz vectors": _numpy(lambda file, frame: np.savez_compressed(file, **_vectors(frame))),
    "npy records": _numpy(lambda file, frame: np.save(file, _records(frame))),
}

#: Forms for numbers alone, which may lose the names.
NUMERIC_FORMS = {
    "no header": _text(header=False),
    "savetxt": lambda frame, path: np.savetxt(path, frame.to_numpy()),
    "LIBSVM": _libsvm,
    "HDF5": _hdf5(_matrix),
    "HDF5 with names": _hdf5(_matrix, names=True),
    "npz": _numpy(lambda file, frame: np.savez(file, **_matrix(frame))),
    "npy": _numpy(lambda file, frame: np.save(file, np.ascontiguousarray(frame.to_numpy()))),
}


def read_encoded(path, schema, options, **how):
    """A whole file's features in a model's encoding."""
    return np.concatenate([batch.X for batch in stream_encoded(path, schema, options, **how)])
