import stat

import h5py
import numpy as np
import pytest

from ppdm_mpi import api
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.errors import InputError
from ppdm_mpi.methods.kernel.committee.combiners import COMBINERS
from ppdm_mpi.storage.hdf5 import read_file, write_file
from ppdm_mpi.study.model import VERSION, load_model
from ppdm_mpi.study.settings import Settings
from tests.classifiers import EXACT, blobs, dealt, write_csv, write_sites

X, Y = blobs(60)
LAPLACE = {"kernel": "laplace"}
KINDS = [{}, {"method": "pooled"} | LAPLACE, EXACT, {"combiner": "nearest", **EXACT}]
KINDS += [EXACT | LAPLACE, {"keep_modules": True} | LAPLACE]
KINDS += [{"combiner": name, "keep_modules": True} for name in COMBINERS]


def trained(folder, allow_row_sharing=True, **chosen):
    settings = Settings(sigma=2, ridge=1e-2, basis_size=12, **chosen)
    return api.train(
        api.Sources(write_sites(folder, dealt(X, Y, 3))),
        folder / "model.h5",
        settings,
        api.RunOptions(allow_row_sharing=allow_row_sharing),
    )


@pytest.mark.parametrize("chosen", KINDS)
def test_a_model_comes_back_whole(tmp_path, chosen):
    model, loaded = trained(tmp_path, **chosen), load_model(tmp_path / "model.h5")
    np.testing.assert_array_equal(loaded.predictor.scores(X), model.predictor.scores(X))
    assert loaded.predictor.inverse_temperature == model.predictor.inverse_temperature
    assert api.summarise(loaded) == api.summarise(model)
    if model.predictor.modules:
        assert stat.S_IMODE((tmp_path / "model.h5").stat().st_mode) == 0o600


@pytest.mark.parametrize("chosen", KINDS[:4])
def test_any_missing_or_misshapen_part_is_reported(tmp_path, chosen):
    trained(tmp_path, **chosen)
    file, path = read_file(tmp_path / "model.h5", "model", VERSION), tmp_path / "changed.h5"
    needed = [key for key in file.meta if key not in ("holds_rows", "holds_modules")]
    versions = [({k: v for k, v in file.meta.items() if k != key}, file.arrays) for key in needed]
    versions += [
        (file.meta, file.arrays | {name: array[1:]}) for name, array in file.arrays.items() if array.size
    ]
    versions += [
        (file.meta | {"predictor": file.meta["predictor"] | {"sigma": s}}, file.arrays) for s in (-1, None)
    ]
    for meta, arrays in [*versions, ([], {})]:
        write_file(path, "model", VERSION, meta, arrays)
        with pytest.raises(InputError, match=r"changed\.h5: the file is damaged"):
            load_model(path)


def test_changed_bytes_never_change_a_model_silently(tmp_path):
    wanted, path = trained(tmp_path).predictor.scores(X), tmp_path / "model.h5"
    whole, refused = path.read_bytes(), 0
    for place in np.random.default_rng(0).integers(len(whole), size=150):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            np.testing.assert_array_equal(load_model(path).predictor.scores(X), wanted)
        except InputError:
            refused += 1
    assert refused > 20


def test_a_model_of_wide_data_for_a_number_comes_back_whole(tmp_path):
    X = blobs(60, features=70)[0]
    path = write_csv(tmp_path / "wide.csv", X, Y)
    sources = api.Sources([path], columns=ColumnOptions(label="x0", drop=["class"]))
    model = api.train(sources, tmp_path / "model.h5", Settings(task="regress", ridge=1e-2, basis_size=8))
    loaded = load_model(tmp_path / "model.h5")
    assert loaded.predictor.scaler.projection is not None and api.summarise(loaded) == api.summarise(model)
    np.testing.assert_array_equal(loaded.predictions(X[:, 1:]), model.predictions(X[:, 1:]))


def virtual(file):
    file.create_virtual_dataset("extra", h5py.VirtualLayout((3,), "f8"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.attrs.modify("format_version", VERSION + 1), "install a newer"),
        (lambda file: file.attrs.pop("format"), "not a ppdm model"),
        (
            lambda file: file.__setitem__("extra", h5py.ExternalLink("other.h5", "/")),
            "links to data elsewhere",
        ),
        (lambda file: file.create_dataset("extra", (3,), "f8", external=[("other", 0, 24)]), "links to data"),
        (virtual, "links to data elsewhere"),
        (lambda file: file.create_dataset("extra", (10**12,), "f8", chunks=(8,)), "declares more data"),
    ],
)
def test_foreign_newer_linked_and_oversized_files_are_refused(tmp_path, change, message):
    trained(tmp_path)
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        change(file)
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "model.h5")
