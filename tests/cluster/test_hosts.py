import subprocess

import pytest

from tests.helpers import ROOT, find_mpiexec, finish, start
from tests.interruptions import difference, write_sites

HOSTS = ("10.77.0.2", "10.77.0.3")
LAUNCH = ROOT / "mpirun_scripts" / "hosts.sh"


def over_tcp(remote):
    """Settings that make either MPI start ranks through `remote`, and send all messages over the bridge."""
    version = subprocess.run([find_mpiexec(), "--version"], capture_output=True, text=True).stdout
    if "HYDRA" in version:
        flags = f"-launcher rsh -launcher-exec {remote} -localhost 10.77.0.1"
        return {"MPIEXEC_FLAGS": flags, "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0"}
    return {
        "MPIEXEC_FLAGS": f"--mca plm_rsh_agent {remote} --mca plm_rsh_no_tree_spawn 1",
        "OMPI_MCA_btl": "tcp,self",
        "OMPI_MCA_btl_tcp_if_include": "10.77.0.0/24",
        "OMPI_MCA_oob_tcp_if_include": "10.77.0.0/24",
    }


@pytest.mark.mpi
@pytest.mark.cluster
def test_two_hosts_that_see_only_their_own_files_train_over_tcp(isolated, active_path, ppdm, tmp_path):
    prefix = isolated()
    files = write_sites(tmp_path, rows=100, sites=4)
    flags = ["--method", "pooled", "--basis-size", 200, "--threads", 1]
    (tmp_path / "expected").mkdir()
    ppdm("train", *files, *flags, "-o", tmp_path / "expected" / "model.h5")
    disks = [tmp_path / "disks" / host for host in HOSTS]
    for site, file in enumerate(files):
        disks[site // 2].mkdir(parents=True, exist_ok=True)
        file.rename(disks[site // 2] / file.name)
    (tmp_path / "hosts.txt").write_text(f"# Two sites each\n{HOSTS[0]}:2\r\n\n{HOSTS[1]} slots=2")

    local = tmp_path / "local"
    train = ["train", local / "site-{site}.csv", "--sites", 4, *flags, "-o", local / "model.h5"]
    command = [LAUNCH, tmp_path / "hosts.txt", *train, "--ledger", local, "--checkpoint", local / "saved"]
    environment = {"PATH": active_path, **over_tcp(tmp_path / "remote")}
    done = finish(start([*prefix, ROOT / "tests/cluster/hosts.sh", tmp_path, *command], environment))

    assert done.returncode == 0, done.stderr
    assert difference(disks[0], tmp_path / "expected") == 0
    kept = {"site-2.csv", "site-3.csv", "site-002.jsonl", "site-003.jsonl", "saved"}
    assert {path.name for path in disks[1].iterdir()} == kept
    # Each host's part of the summed ΦᵀΦ must have crossed the bridge.
    assert all(int((tmp_path / f"bytes-{host}").read_text()) > 8 * 200 * 200 / 2 for host in HOSTS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a\nb:0\n", "line 2: expected HOST"),
        ("a\nb\na:2\n", "line 3: a is listed twice"),
        ("# a\n", "no host"),
    ],
)
def test_a_bad_host_file_is_refused_before_any_launch(active_path, tmp_path, text, cause):
    (tmp_path / "hosts.txt").write_text(text)
    done = finish(start([LAUNCH, tmp_path / "hosts.txt", "demo"], {"PATH": active_path, "MPIEXEC": "echo"}))
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


@pytest.mark.mpi
def test_the_workstation_launcher_starts_more_ranks_than_cores(active_path, tmp_path):
    files = write_sites(tmp_path, rows=30, sites=3)
    strict = {"OMPI_MCA_rmaps_base_oversubscribe": "0", "PRTE_MCA_rmaps_default_mapping_policy": ""}
    command = [LAUNCH.with_name("local.sh"), 3, "stats", *files, "--json"]
    done = finish(start(command, {"PATH": active_path, **strict}))
    assert "Running on 3 ranks" in done.stderr and done.json["rows"] == 90
