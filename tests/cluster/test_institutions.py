"""Three sites that share no user, no file and no network, and reach only a broker over TLS."""

import json
import shlex
import shutil
import sys

import pytest

from tests.brokers import Study, write_certificate
from tests.helpers import ROOT, finish, start
from tests.interruptions import difference, write_sites

BROKER = "10.78.0.1"
COMMANDS = {
    "committee": ["train", "--method", "committee", "-o", "committee/model.h5"],
    "pooled": ["train", "--method", "pooled", "-o", "pooled/model.h5"],
    "dictionary": ["dictionary", "fit", "--label", "class", "--atoms", "3", "-o", "dictionary"],
    "private": ["train", "--epsilon", "5", "--schema", "schema.json", "--json", "-o", "private/model.h5"],
}
SCHEMA = {
    "version": 1,
    "label": "class",
    "classes": ["0", "1", "2", "3"],
    "columns": {f"x{column}": {"min": -6, "max": 6} for column in range(10)},
}


def site_script(site):
    other = (site + 1) % 3
    join = (
        f"--broker mqtts://{BROKER} --study heart --ca ca.pem --roster roster.json --key own.key "
        "--threads 1 --timeout 120"
    )
    runs = [
        f"{shlex.join([sys.executable, '-m', 'ppdm_mpi', *words])} own.csv {join} >{name}.out"
        for name, words in COMMANDS.items()
    ]
    # Neither check sends a packet.
    apart = [
        f"if ls /mnt/site-{other} 2>/dev/null; then exit 3; fi",
        f"if ip route get 10.78.1.{other} 2>/dev/null; then exit 4; fi",
    ]
    return "\n".join(["id -u >user", *apart, f"mkdir {' '.join(COMMANDS)}", *runs, ""])


@pytest.mark.cluster
@pytest.mark.slow
def test_sites_that_are_kept_apart_get_the_models_of_an_mpi_run(isolated, ppdm, tmp_path):
    prefix = isolated("setpriv", "mosquitto")
    study, files = Study(tmp_path / "keys"), write_sites(tmp_path, rows=100, sites=3)
    lines = ["user root", "allow_anonymous true", "set_tcp_nodelay true", f"listener 8883 {BROKER}"]
    (tmp_path / "mosquitto.conf").write_text("\n".join([*lines, *write_certificate(tmp_path, BROKER), ""]))
    homes = [tmp_path / f"site-{site}" for site in range(3)]
    for site, home in enumerate(homes):
        home.mkdir()
        for source, name in ((files[site], "own.csv"), (study.keys[site], "own.key")):
            shutil.copy(source, home / name)
        for public in (study.roster, tmp_path / "ca.pem"):
            shutil.copy(public, home)
        (home / "schema.json").write_text(json.dumps(SCHEMA))
        (home / "run.sh").write_text(site_script(site))

    script = [ROOT / "tests/cluster/institutions.sh", tmp_path, *{sys.base_prefix, sys.prefix, str(ROOT)}]
    done = finish(start([*prefix, *script], {"mqtt_proxy": ""}), timeout=220)

    assert done.returncode == 0, done.stderr
    assert len({(home / "user").read_text() for home in homes} - {"0\n"}) == 3
    for name in ("committee", "pooled", "dictionary"):
        (tmp_path / name).mkdir()
        ppdm(*COMMANDS[name], *files, "--threads", 1, ranks=3, cwd=tmp_path)
    for home in homes:
        assert difference(home / "committee", tmp_path / "committee") == 0
        assert difference(home / "pooled", tmp_path / "pooled") == 0
        assert difference(home / "private", homes[0] / "private") == 0
        assert json.loads((home / "private.out").read_text())["epsilon"] <= 5
        # A site holds the shared file and its own private one. The others' complete its folder.
        assert len(list((home / "dictionary").iterdir())) == 2
        shutil.copytree(home / "dictionary", tmp_path / "gathered", dirs_exist_ok=True)
    assert difference(tmp_path / "gathered", tmp_path / "dictionary") == 0
