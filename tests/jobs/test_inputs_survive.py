"""Every command that writes, aimed at its inputs and at their folders."""

import gzip
import os
import shutil
import sys

import click
import h5py
import numpy as np
import pandas
import pytest

import ppdm_mpi
from ppdm_mpi.cli.main import ppdm as commands
from ppdm_mpi.cli.main import run
from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs import outputs
from tests.helpers import finish, start

#: The sites' files are named like what ledgers, checkpoints, splits and dictionaries write.
LAYOUTS = {
    "plain": "data/{}.csv",
    "split": "data/site-00{}.csv",
    "ledger": "data/site-00{}.jsonl",
    "dictionary": "data/site-00{}.h5",
    "dated": "data/site-00{}/visits-202501.h5",
    "identity": "data/site-00{}/identity.h5",
    "position": "data/site-00{}/position.json",
    "state": "data/site-00{}/tuning-000000.h5",
    "key": "data/site-00{}.key",
    "temporary": "data/site-00{}/.visits.tmp",
}
FIT = "--method pooled --sigma 1 --ridge 1 --basis-size 4"

#: Each command that writes, with arguments that would succeed. ALL is the sites' files, and ONE the first.
WRITERS = {
    "demo": "--sites 3",
    "split": "ONE --sites 3 -o new",
    "schema": "ONE -o new",
    "check": "ALL",
    "stats": "ALL",
    "train": f"ALL {FIT} -o new",
    "predict": "model.h5 ONE",
    "evaluate": "model.h5 ALL",
    "validate": f"ALL {FIT} --folds 2",
    "run": "study.toml ALL -o new",
    "report": "model.h5 -o new",
    "export": "model.h5 -o new",
    "reproduce": "--dataset iris --repeats 1",
    "dictionary fit": "ALL --atoms 1 -o new",
    "dictionary join": "fitted ONE",
    "dictionary score": "fitted ONE --site 0",
    "dictionary demo": "",
    "keygen": "site-000",
    "roster": "keys/a.pub keys/b.pub keys/c.pub",
}
#: These read no file of the user's and take seconds, so they are run only where they must be refused.
BUNDLED = ("demo", "reproduce", "dictionary demo")
WRITING_FLAGS = {"--output", "--ledger", "--checkpoint", "--events"}


def all_commands(group=commands, prefix=""):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if isinstance(command, click.Group):
            yield from all_commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, sorted(WRITING_FLAGS & {flag for p in command.params for flag in p.opts})


FLAGS = dict(all_commands())


def rows(site):
    X = np.random.default_rng(site).normal(size=(24, 2)).round(3)
    return pandas.DataFrame({"age": X[:, 0], "dose": X[:, 1], "class": np.arange(24) % 2})


def write_sites(pattern):
    paths = [pattern.format(site) for site in range(3)]
    for site, path in enumerate(paths):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if path.endswith(".h5"):
            with h5py.File(path, "w") as file:
                file["rows"] = rows(site).to_records(index=False)
        else:
            rows(site).to_csv(path, index=False)
    return paths


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_unchanged(before, why=None):
    assert [path for path, held in before.items() if not path.is_file() or path.read_bytes() != held] == [], (
        why
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    files = write_sites(f"{folder}/{{}}.csv")
    assert run(["train", *files, *FIT.split(), "-o", f"{folder}/model.h5"]) == 0
    assert run(["dictionary", "fit", *files, "--atoms", "1", "-o", f"{folder}/fitted"]) == 0
    assert not any(run(["keygen", name, "-o", f"{folder}/keys"]) for name in "abc")
    return folder


@pytest.fixture
def here(trained, tmp_path, monkeypatch):
    """A working folder with a model, a dictionary and keys."""
    shutil.copy(trained / "model.h5", tmp_path)
    for name in ("fitted", "keys"):
        shutil.copytree(trained / name, tmp_path / name)
    (tmp_path / "study.toml").write_text('[[analysis]]\ncommand = "stats"')
    monkeypatch.chdir(tmp_path)
    return tmp_path


def words(command, files):
    spelled = WRITERS[command].replace("ALL", " ".join(files)).replace("ONE", files[0])
    return [*command.split(), *spelled.split()]


def test_no_command_that_writes_is_left_out():
    assert {command for command, flags in FLAGS.items() if flags} <= set(WRITERS)


def cases():
    for command in filter(FLAGS.get, WRITERS):
        own_names = command in ("train", "split", "dictionary fit", "keygen")
        for layout in LAYOUTS if own_names else ("ledger", "identity"):
            quick = layout == "ledger" and command not in (*BUNDLED, "check", "validate")
            yield pytest.param(command, layout, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize(("command", "layout"), list(cases()))
def test_outputs_aimed_at_the_inputs_and_their_folders_change_none(ppdm, here, command, layout):
    files = write_sites(LAYOUTS[layout])
    os.symlink(files[0], "symbolic")
    os.link(files[0], "hard")
    arguments = words(command, files)
    before = contents(here / "data")
    if "model.h5" in arguments:
        before[here / "model.h5"] = (here / "model.h5").read_bytes()
    if "fitted" in arguments:
        before |= contents(here / "fitted")
    if command == "roster":
        before |= contents(here / "keys")
    named = [os.path.relpath(path) for path in before if path.name.startswith(("model", "dictionary", "a."))]
    for flag in FLAGS[command]:
        for target in dict.fromkeys([files[0], files[2], "symbolic", "hard", *named]):
            done = ppdm(*arguments, flag, target, check=False)
            assert done.returncode == 2, (flag, target)
        if command not in BUNDLED or (layout == "ledger" and flag != "--checkpoint"):
            for target in dict.fromkeys(["data", os.path.dirname(files[0])]):
                assert ppdm(*arguments, flag, target, check=False).returncode in (0, 2)
        assert_unchanged(before, flag)


def test_a_checkpoint_works_among_the_sites_files(ppdm, here):
    files = write_sites(LAYOUTS["dated"]) + write_sites(LAYOUTS["temporary"])
    before = contents(here / "data")
    ppdm(*words("train", files[:3]), "--checkpoint", "data")
    assert "resuming" in ppdm(*words("train", files[:3]), "--checkpoint", "data").stderr
    assert_unchanged(before)


def test_a_joining_site_s_data_is_not_taken_for_its_private_file(ppdm, here):
    *_, last = write_sites("fitted/site-01{}.h5")
    before = contents(here)
    for file in (last, "fitted/site-010.h5"):
        assert (
            ppdm("dictionary", "join", "fitted", file, "--site", 12, "--overwrite", check=False).returncode
            == 2
        )
    assert contents(here) == before


def test_an_update_changes_only_the_site_s_private_file(ppdm, here):
    first, *_ = write_sites("fitted/new-{}.h5")
    os.replace("fitted/new-1.h5", "fitted/site-001.h5")
    before = contents(here)
    assert (
        ppdm("dictionary", "update", "fitted", "fitted/site-001.h5", "--site", 1, check=False).returncode == 2
    )
    ppdm("dictionary", "update", "fitted", first, "--site", 0)
    assert [path.name for path, held in contents(here).items() if held != before[path]] == ["site-000.h5"]


@pytest.mark.parametrize("first", ["a.csv.gz", "a.parquet", "a.xlsx", "a.h5", "a.dat", "a"])
@pytest.mark.parametrize("command", ["train", "predict", "dictionary score", "report"])
def test_a_forgotten_output_name_does_not_cost_the_first_site_its_file(ppdm, here, command, first):
    files = write_sites(LAYOUTS["plain"])
    write_sites("other/{}.h5")
    writers = {
        "a.csv.gz": lambda: (here / first).write_bytes(gzip.compress(rows(9).to_csv(index=False).encode())),
        "a.parquet": lambda: rows(9).to_parquet(first),
        "a.xlsx": lambda: rows(9).to_excel(first, index=False),
        "a.h5": lambda: os.rename("other/0.h5", first),
    }
    writers.get(first, lambda: rows(9).to_csv(first, sep="\t", index=False))()
    before = contents(here)
    done = ppdm(*words(command, files), "-o", first, check=False)
    assert done.returncode == 2 and "may be a site's data" in done.stderr
    assert contents(here) == before


@pytest.mark.parametrize(
    "command", ["train", "predict", "dictionary score", "report", "split", "dictionary fit"]
)
def test_an_earlier_output_is_replaced(ppdm, here, command):
    arguments = [*words(command, write_sites(LAYOUTS["plain"])), "-o", "new"]
    ppdm(*arguments)
    written = [path for path in contents(here) if "new" in path.relative_to(here).parts]
    earlier = [path.stat().st_ino for path in written]
    for number, path in enumerate(written):
        os.link(path, f"keeps-its-number-{number}")
    ppdm(*arguments)
    assert written and not set(earlier) & {path.stat().st_ino for path in written}


def test_a_site_s_file_that_cannot_be_read_is_kept_too(ppdm, here):
    files = write_sites("data/clinic-{}.csv")
    (here / "data/clinic-7.dat").write_text('one "line that never ends')
    with h5py.File("two-arrays.h5", "w") as file:
        file["a"], file["b"] = np.ones((4, 2)), np.ones((5, 3))
    for command, output in [
        ("train", "data/clinic-7.dat"),
        ("train", "two-arrays.h5"),
        ("predict", "two-arrays.h5"),
    ]:
        assert "may be a site's data" in ppdm(*words(command, files), "-o", output, check=False).stderr


def test_an_empty_file_or_a_model_that_was_cut_short_is_replaced(ppdm, here):
    files = write_sites(LAYOUTS["plain"])
    (here / "out.csv").touch()
    (here / "cut.h5").write_bytes((here / "model.h5").read_bytes()[:3000])
    ppdm("predict", "model.h5", files[0], "-o", "out.csv")
    ppdm(*words("train", files), "-o", "cut.h5")
    assert ppdm("predict", "cut.h5", files[0]).stdout == (here / "out.csv").read_text()


@pytest.mark.parametrize("attributes", [True, False])
def test_an_output_replaces_only_its_own_kind_that_ppdm_wrote(ppdm, here, monkeypatch, attributes):
    if not attributes:
        monkeypatch.delattr(os, "setxattr", raising=False)
    files = write_sites(LAYOUTS["plain"])
    commands = ["schema", "train", "predict", "evaluate", "report", "dictionary score", "roster"]
    writers = {command: [*words(command, files), "-o"] for command in commands}
    writers["events"] = [*words("dictionary score", files), "--events"]
    for name, writer in [*writers.items()] * 2:
        ppdm(*writer, name)
    others = {
        "labelled.csv": rows(5).rename(columns={"class": "prediction"}).to_csv(index=False),
        "password": "open sesame\n",
        "policy.json": '{"version": 1}',
        "page.html": "<!DOCTYPE html><p>Notes",
        "schema": (here / "schema").read_text().replace("dose", "Dose"),
        "predict": (here / "predict").read_text() + "checked by hand\n",
    }
    for edited in (False, True):
        for name, text in others.items() if edited else ():
            (here / name).write_text(text)
        before = contents(here)
        for name, writer in writers.items():
            for target in others if edited else writers.keys() - {name}:
                done = ppdm(*writer, target, check=False)
                assert done.returncode == 2 and "would be overwritten" in done.stderr, (name, target)
        assert contents(here) == before


@pytest.mark.parametrize("attributes", [True, False])
def test_a_split_replaces_its_own_files_only_while_they_are_unedited(ppdm, here, monkeypatch, attributes):
    if not attributes:
        monkeypatch.delattr(os, "setxattr", raising=False)
    arguments = words("split", write_sites(LAYOUTS["plain"]))
    ppdm(*arguments)
    ppdm(*arguments, "--seed", 1)
    with open("new/site-001.csv", "a") as file:
        file.write("1,2,0\n")
    before = contents(here)
    assert "site-001.csv: ppdm cannot tell that it wrote" in ppdm(*arguments, check=False).stderr
    assert contents(here) == before


@pytest.mark.parametrize(
    "flags",
    [
        "--ledger log -o log/site-002.jsonl",
        "--checkpoint log -o log/site-001/identity.h5",
        "--schema settings -o settings",
        "--policy settings -o settings",
        "-o fitted/site-001.h5",
    ],
)
def test_a_model_takes_no_other_file_s_place(ppdm, here, flags):
    (here / "settings").write_text("{}" if "schema" in flags else '{"version": 1}')
    arguments, before = words("train", write_sites(LAYOUTS["plain"])), contents(here)
    done = ppdm(*arguments, *flags.split(), check=False)
    assert done.returncode == 2 and f"{flags.split()[-1]}: " in done.stderr
    assert_unchanged(before)


def test_the_refusal_comes_before_any_data_is_read(ppdm, here):
    write_sites(LAYOUTS["plain"])
    (here / "data/0.csv").write_bytes(b"%PDF-")
    done = ppdm("train", "data/{site}.csv", "--sites", 3, "-o", "data/2.csv", check=False)
    assert "also an input" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("streams", ["data/0.csv >>data/0.csv", "- <data/0.csv -o data/0.csv"])
def test_redirections_count(here, streams):
    write_sites(LAYOUTS["plain"])
    before = contents(here)
    done = finish(start(["sh", "-c", f"{sys.executable} -m ppdm_mpi predict model.h5 {streams}"], cwd=here))
    assert done.returncode == 2 and "also an input" in done.stderr and contents(here) == before


def test_estimators_are_guarded_too(here):
    tables = [write_sites(LAYOUTS[name])[0] for name in ("plain", "ledger", "dictionary", "identity")]
    before, model, dictionary = contents(here), ppdm_mpi.load("model.h5"), ppdm_mpi.load("fitted")
    for write in (
        *(lambda path=path: model.save(path) for path in tables),
        lambda: dictionary.save("data"),
        lambda: ppdm_mpi.PooledRidgeClassifier(ledger="data").fit(rows(0), rows(0)["class"], sites=3),
        lambda: ppdm_mpi.CollaborativeDictionary(checkpoint="data").fit(rows(0), sites=3),
        lambda: ppdm_mpi.masked_sum([[1], [2], [3]], ledger="data"),
    ):
        with pytest.raises(InputError, match=r"may be a site's data|cannot tell that it wrote"):
            write()
    assert contents(here) == before


def test_a_model_that_is_open_in_h5py_loads(here):
    for mode in ("r", "r+"):
        with h5py.File("model.h5", mode):
            assert ppdm_mpi.load("model.h5").classes_.tolist() == [0, 1]


def test_another_rank_may_make_the_folder_during_the_check(tmp_path, monkeypatch):
    path, check = tmp_path / "new" / "dictionary.h5", outputs.check_writable
    monkeypatch.setattr(outputs, "check_writable", lambda p: path.parent.mkdir(exist_ok=True) or check(p))
    outputs.Guard().in_folder(path, "dictionary")
    path.mkdir()
    with pytest.raises(InputError, match="not a plain file"):
        outputs.Guard().in_folder(path, "dictionary")
