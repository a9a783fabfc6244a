import resource
import stat

import numpy as np
import pytest

from ppdm_mpi.errors import InputError, PpdmError
from ppdm_mpi.storage.atomic import check_writable, replacing
from ppdm_mpi.storage.hdf5 import read_file, write_file


def test_a_write_that_runs_out_of_room_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "model.h5"
    write_file(path, "model", 1, "earlier", {})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(PpdmError, match="earlier file is unchanged"):
            write_file(path, "model", 1, "later", {"weights": np.ones(1 << 18)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_file(path, "model", 1).meta == "earlier" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("before", "private"), [(0o600, False), (0o644, True)])
def test_replacing_keeps_a_link_and_opens_the_file_to_no_one_new(tmp_path, before, private):
    target, link = tmp_path / ("é" * 120), tmp_path / "link"
    target.touch(before)
    link.symlink_to(target)
    with replacing(link, private) as temporary:
        temporary.write_text("new")
    assert link.is_symlink() and target.read_text() == "new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent/out", "no folder"), (".", "not a plain file"), ("file/out", "Not a directory")],
)
def test_an_unwritable_path_is_found_beforehand(tmp_path, name, cause):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=cause):
        check_writable(tmp_path / name)
