import pytest

from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.dictionary import fitting


def test_another_rank_may_make_the_folder_during_the_check(tmp_path, monkeypatch):
    path, check = tmp_path / "new" / "dictionary.h5", fitting.check_writable
    monkeypatch.setattr(fitting, "check_writable", lambda p: path.parent.mkdir(exist_ok=True) or check(p))
    fitting.check_folder_for(path)
    path.mkdir()
    with pytest.raises(InputError, match="not a plain file"):
        fitting.check_folder_for(path)
