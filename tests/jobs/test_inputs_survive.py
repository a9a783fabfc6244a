import h5py
import numpy as np


def write_sites(paths):
    rng = np.random.default_rng(0)
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        with h5py.File(path, "w") as file:
            file["rows"] = np.c_[rng.normal(size=(30, 2)), np.arange(30) % 2]
    return [path.read_bytes() for path in paths]


def test_a_checkpoint_leaves_inputs_in_its_folders_alone(ppdm, tmp_path):
    paths = [tmp_path / f"site-00{site}" / "visits-2025.h5" for site in range(3)]
    before = write_sites(paths)
    ppdm("train", *paths, "--checkpoint", tmp_path, "--basis-size", 8, "-o", tmp_path / "model.h5")
    assert [path.read_bytes() for path in paths] == before


def test_a_dictionary_does_not_replace_its_inputs(ppdm, tmp_path):
    paths = [tmp_path / f"site-00{site}.h5" for site in range(3)]
    before = write_sites(paths)
    assert ppdm("dictionary", "fit", *paths, "-o", tmp_path, check=False).returncode == 2
    assert [path.read_bytes() for path in paths] == before
