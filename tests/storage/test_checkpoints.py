import shutil
import stat
from dataclasses import asdict, make_dataclass

import numpy as np
import pytest

from ppdm_mpi.errors import InputError, PpdmError, Stopped
from ppdm_mpi.federation.checkpoint_folder import FolderCheckpoint
from ppdm_mpi.federation.resuming import resume
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.jobs.run import RunOptions, run_sites
from tests.helpers import declare


def run(folder, *, end=None, sites=3, ridge=1.0, changed_site=None, **options):
    """Twenty steps with a save at every fifth. `end` is (site, step, error). Returns the first step."""

    async def program(fed):
        index = fed.site.index
        fed.checkpoint.bind({"ridge": ridge}, np.arange(4.0) + (index == changed_site))
        fed.site.enter("stepping")
        state = await resume(fed, "steps") or {"step": 0, "x": np.zeros(2)}
        first = state["step"]
        while (step := state["step"]) < 20:
            if end and end[:2] == (index, step):
                raise end[2]
            (fed.checkpoint.hold if step % 5 else fed.checkpoint.save)("steps", state, step)
            state = {"step": step + 1, "x": await fed.sum(declare("x"), state["x"] / sites + 1 / sites)}
        np.testing.assert_allclose(state["x"], 20)
        return first

    options = RunOptions(checkpoint=folder, **{"on_warning": lambda text: None, **options})
    (first,) = set(run_sites(sites, program, options).results.values())
    return first


def interrupt(folder, site, step, error=None):
    with pytest.raises(PpdmError):
        run(folder, end=(site, step, error or PpdmError("killed")))


@pytest.mark.parametrize("site", range(3))
@pytest.mark.parametrize(("step", "saved"), [(0, 0), (5, 0), (6, 5), (15, 10)])
def test_a_run_resumes_from_the_newest_step_that_all_sites_saved(tmp_path, site, step, saved):
    interrupt(tmp_path, site, step)
    assert run(tmp_path) == saved


@pytest.mark.parametrize("site", range(3))
def test_a_stop_saves_the_held_step_and_a_later_kill_falls_back_on_it(tmp_path, site):
    interrupt(tmp_path, site, 8, Stopped())
    interrupt(tmp_path, (site + 1) % 3, 10)
    assert run(tmp_path) == 7


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"ridge": 2.0}, "ridge"),
        ({"changed_site": 2}, "data"),
        ({"sites": 4}, "sites"),
        ({"seed": 1}, "seed"),
    ],
)
def test_changes_are_refused_and_cost_no_progress(tmp_path, change, named):
    interrupt(tmp_path, 0, 12)
    with pytest.raises(InputError, match=f"another run; changed since: {named}"):
        run(tmp_path, **change)
    assert run(tmp_path) == 10


def test_an_option_that_was_added_later_counts_as_having_had_its_default(tmp_path):
    old = make_dataclass("Settings", [("ridge", float, 1.0)])
    new = make_dataclass("Settings", [("ridge", float, 1.0), ("solver", str, "auto")])
    FolderCheckpoint(tmp_path, 0, asdict(Terms())).bind(old(2.0))
    checkpoint = FolderCheckpoint(tmp_path, 0, asdict(Terms()))
    checkpoint.bind(new(2.0))
    with pytest.raises(InputError, match=r"changed since: solver\."):
        checkpoint.bind(new(2.0, "direct"))
    with pytest.raises(InputError, match=r"changed since: ridge\."):
        checkpoint.bind(new())


def test_a_lost_folder_discards_every_site_s_states(tmp_path):
    interrupt(tmp_path, 0, 12)
    shutil.rmtree(tmp_path / "site-001")
    warnings = []
    with pytest.raises(PpdmError, match="killed"):
        run(tmp_path, end=(0, 0, PpdmError("killed")), on_warning=warnings.append)
    assert "cannot resume" in warnings[0] and "sites 0, 2: stepping; site 1: no checkpoint" in warnings[0]
    assert not list(tmp_path.glob("*/steps-000010.h5"))


def test_a_damaged_state_is_named_and_can_be_deleted(tmp_path):
    interrupt(tmp_path, 0, 12)
    newest = tmp_path / "site-002" / "steps-000010.h5"
    newest.write_bytes(newest.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"site 2, .*steps-000010.h5: .*damaged.*Delete the file"):
        run(tmp_path)
    newest.unlink()
    assert run(tmp_path) == 5


def test_masks_are_new_after_a_resume(tmp_path):
    run(tmp_path)

    def words_of_a_resumed_run():
        sent = []
        assert run(tmp_path, on_send=sent.append) == 15
        return {word for each in sent if each.kind == "masked" for word in each.arrays[0].tolist()}

    first, second = words_of_a_resumed_run(), words_of_a_resumed_run()
    assert len(first) > 20 and not first & second


def test_only_the_owner_can_read_a_checkpoint(tmp_path):
    run(tmp_path)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")]
    assert sorted(modes) == [0o600] * 12 + [0o700] * 3


def test_a_name_that_begins_like_another_keeps_its_own_steps(tmp_path):
    checkpoint = FolderCheckpoint(tmp_path, 0, {})
    checkpoint.save("em-1", {}, 7)
    checkpoint.save("em", {}, 3)
    assert (checkpoint.steps("em"), checkpoint.steps("em-1")) == ([3], [7])


def test_a_file_in_the_folder_s_place_is_refused(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(InputError, match="cannot keep a checkpoint here"):
        run(tmp_path / "taken")
