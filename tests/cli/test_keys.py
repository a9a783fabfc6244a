import json

import pytest

from tests.brokers import NAMES, Study, free_port
from tests.interruptions import write_sites


def test_keys_and_a_roster_whose_fingerprint_covers_keys_order_and_study(ppdm, tmp_path):
    made = [ppdm("keygen", name, "-o", tmp_path / "keys", "--json").json for name in ("va", "Zürich", "c")]
    assert (tmp_path / "keys/va.key").stat().st_mode & 0o777 == 0o600
    secret = json.loads((tmp_path / "keys/va.key").read_text())["secret_key"]
    a, b, c = (each["public_key"] for each in made)

    def roster(*words):
        return ppdm("roster", *words, "-o", tmp_path / "roster.json", "--overwrite", "--json").json

    others = [roster(*words)["fingerprint"] for words in [(b, a), (a, c), (a, b, "--study", "two"), (a, b)]]
    found = roster(a, b)
    assert found["sites"] == [{"name": each["name"], "fingerprint": each["fingerprint"]} for each in made[:2]]
    assert len(set(others)) == 4 and others[-1] == found["fingerprint"]
    assert found["fingerprint"] in ppdm("roster", tmp_path / "roster.json").stdout
    assert secret not in (tmp_path / "roster.json").read_text() + (tmp_path / "keys/va.pub").read_text()


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sites(tmp_path, rows=10, sites=2)
    Study(tmp_path / "other", ["zurich", "va"])
    made = Study(tmp_path)
    public = json.loads((tmp_path / "zurich.pub").read_text())
    for name, change in {
        "weak": {"public_key": "A" * 43 + "="},
        "short": {"public_key": "AAAA"},
        "later": {"version": 2},
        "escape": {"name": "z\x1b[2J"},
    }.items():
        (tmp_path / f"{name}.pub").write_text(json.dumps(public | change))
    (tmp_path / "open.key").write_bytes((tmp_path / "zurich.key").read_bytes())
    (tmp_path / "open.key").chmod(0o640)
    return made


JOIN = "stats site-0.csv --roster roster.json --key zurich.key --broker"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("keygen zurich", "zurich.key: this file exists"),
        ("keygen ../up", "a name must begin"),
        ("keygen a -o site-0.csv", "needs a folder"),
        ("roster zurich.pub -o r.json", "needs 2 to 256 sites"),
        ("roster zurich.pub zurich.pub -o r.json", "the same key"),
        ("roster zurich.pub other/zurich.pub -o r.json", "the same name"),
        ("roster zurich.pub budapest.key -o r.json", "budapest.key: this is a site's secret key"),
        ("roster budapest.pub site-0.csv -o r.json", "site-0.csv: this is not a site's public key"),
        ("roster budapest.pub weak.pub -o r.json", "not a usable X25519"),
        ("roster budapest.pub short.pub -o r.json", "damaged"),
        ("roster budapest.pub later.pub -o r.json", "upgrade"),
        ("roster budapest.pub escape.pub -o r.json", "printable"),
        ("roster zurich.pub budapest.pub -o zurich.key", "would be overwritten"),
        ("roster zurich.pub budapest.pub -o roster.json", "this is another roster"),
        ("roster -o cleveland.pub zurich.pub budapest.pub", "would be overwritten"),
        ("stats site-0.csv --broker mqtt://127.0.0.1", "--broker needs --roster and --key"),
        ("stats site-0.csv --roster roster.json --key zurich.key", "one process for each of the 3 sites"),
        (f"{JOIN} URL --key other/va.key", "va.key: this key is not on the roster, which has no site va"),
        (f"{JOIN} URL --key other/zurich.key", "lists another key for zurich"),
        (f"{JOIN} URL --site 1 --sites 3", "the key of site 2 (zurich)"),
        (f"{JOIN} URL --site 1 --sites 4", "has 3 sites, not 4"),
        (f"{JOIN} URL --sites 3", "would split this file"),
        (f"{JOIN} URL site-1.csv site-1.csv", "only this site's own file"),
        (f"{JOIN} URL --ca roster.json", "--ca needs mqtts://"),
        (f"{JOIN} mqtts://127.0.0.1 --ca roster.json", "PEM"),
        (f"{JOIN} URL", "the study needs a name"),
        (f"{JOIN} URL --study a/b", "a name must begin"),
        (f"{JOIN} URL --key open.key", "open.key: other users can open this secret key"),
        (f"{JOIN} URL --cert roster.json", "--cert needs mqtts://"),
        (f"{JOIN} URL --cert-key roster.json", "--cert-key needs --cert"),
        (f"{JOIN} mqtts://127.0.0.1 --cert roster.json", "--cert needs a certificate"),
        (f"{JOIN} mqtts://127.0.0.1 --cert roster.json --cert-key none", "none: cannot read"),
        (f"{JOIN} http://127.0.0.1", "must be a URL"),
        (f"{JOIN} mqtt://127.0.0.1:port", "no valid host and port"),
        (f"{JOIN} mqtt://me:hunter2@127.0.0.1", "PPDM_BROKER_PASSWORD"),
    ],
)
def test_bad_input_is_refused_before_any_connection_and_changes_no_file(ppdm, study, command, cause):
    before = {path: path.read_bytes() for path in study.folder.glob("*.*")}
    done = ppdm(*command.replace("URL", f"mqtt://127.0.0.1:{free_port()}").split(), check=False)
    assert done.returncode == 2 and cause in done.stderr and "hunter2" not in done.stderr
    assert before == {path: path.read_bytes() for path in study.folder.glob("*.*")} and len(before) > len(
        NAMES
    )
