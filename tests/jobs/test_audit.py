import json
from collections import Counter

import numpy as np
import pytest

from ppdm_mpi.jobs.audit import MEANINGS
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.network.message import KINDS
from tests.helpers import declare


async def summing(fed):
    return await fed.sum(declare("doses"), np.ones(10))


@pytest.fixture
def ledger(tmp_path):
    run_sites(3, summing, RunOptions(ledger=tmp_path))
    return tmp_path


def words(done):
    return " ".join(done.stdout.split())


def test_every_kind_is_explained():
    assert tuple(MEANINGS) == KINDS


def test_the_totals_are_those_of_the_messages_sent(ppdm, tmp_path):
    sent = []
    run_sites(5, summing, RunOptions(ledger=tmp_path, on_send=sent.append))
    found = ppdm("audit", tmp_path, "--json").json
    assert (found["sites"], found["rows_sent"]) == (5, False)
    assert {kind: each["messages"] for kind, each in found["kinds"].items()} == Counter(m.kind for m in sent)
    for site, own in enumerate(found["ledgers"]):
        masked = [message for message in sent if (message.sender, message.kind) == (site, "masked")]
        assert own["kinds"]["masked"]["bytes"] == sum(message.arrays[0].nbytes for message in masked)
        assert own["kinds"]["masked"]["to"] == sorted({message.to for message in masked})
        assert [run["status"] for run in own["runs"]] == [0]


def test_a_masked_run_in_words(ppdm, ledger):
    text = words(ppdm("audit", ledger))
    assert "one run" in text and "None of these sites sent individual records" in text
    assert "Subjects: doses (scale); doses." in text and "Sums were masked" in text
    assert "Unprotected" not in text and "not differential privacy" in text


def test_a_later_run_cannot_hide_what_an_earlier_one_sent(ppdm, tmp_path):
    async def leaking(fed):
        await summing(fed)
        await fed.gather(declare("patients \x1b[2J", "rows"), np.ones((4, 2)))

    run_sites(4, leaking, RunOptions(ledger=tmp_path, privacy="none"))
    run_sites(3, summing, RunOptions(ledger=tmp_path))
    text = words(ppdm("audit", tmp_path))
    assert "2 runs" in text and "INDIVIDUAL RECORDS WERE SENT by sites 1-3." in text
    assert "Unprotected statistics were sent by sites 0-3." in text
    assert "None of these sites" not in text and "\x1b" not in text


def test_gaps_in_the_evidence_are_named(ppdm, ledger):
    path = ledger / "site-001.jsonl"
    body = "".join(path.read_text().splitlines(keepends=True)[:-1])
    path.write_text(body)
    (ledger / "site-002.jsonl").unlink()
    text = words(ppdm("audit", ledger))
    assert "ledgers of 2 of the 3 sites" in text and "still going) at site 1." in text
    path.write_text(body + '{"end": 2}\n')
    text = words(ppdm("audit", path))
    assert "ledgers of 1 of the 3 sites" in text and "failed or was stopped at site 1." in text


def test_a_lone_site_sent_nothing(ppdm, tmp_path):
    run_sites(1, summing, RunOptions(ledger=tmp_path))
    assert "sent no data at all" in ppdm("audit", tmp_path).stdout


def changed(**fields):
    return lambda line: json.dumps(json.loads(line) | fields).encode()


@pytest.mark.parametrize(
    ("number", "change", "cause"),
    [
        (1, changed(version=3), "upgrade ppdm"),
        (1, changed(version="1"), "not a ppdm ledger"),
        (1, changed(format="other"), "not a ppdm ledger"),
        (1, lambda line: b"\x89HDF", "not a ppdm ledger"),
        (1, changed(sites=1), "damaged"),
        (1, changed(site=None), "damaged"),
        (2, lambda line: line[:20], "damaged"),
        (2, lambda line: b"[1]", "damaged"),
        (2, lambda line: b"[" * 100_000, "damaged"),
        (2, changed(kind="secret"), "damaged"),
        (2, changed(to=3), "damaged"),
        (2, changed(bytes=-1), "damaged"),
        (2, changed(topic=["x"]), "damaged"),
    ],
)
def test_damaged_foreign_and_newer_ledgers_are_refused(ppdm, ledger, number, change, cause):
    path = ledger / "site-001.jsonl"
    lines = path.read_bytes().split(b"\n")
    lines[number - 1] = change(lines[number - 1])
    path.write_bytes(b"\n".join(lines))
    done = ppdm("audit", ledger, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"site-001.jsonl, line {number}: " in done.stderr and cause in done.stderr


def test_folders_that_cannot_be_audited(ppdm, ledger):
    def refusal(path):
        done = ppdm("audit", path, check=False)
        assert done.returncode == 2
        return done.stderr

    assert "no such folder" in refusal(ledger / "elsewhere")
    (ledger / "elsewhere").mkdir()
    assert "holds no site-NNN.jsonl" in refusal(ledger / "elsewhere")
    (ledger / "site-009.jsonl").write_text("")
    assert "is empty" in refusal(ledger)
    (ledger / "site-009.jsonl").write_text((ledger / "site-000.jsonl").read_text())
    assert "second ledger of site 0" in refusal(ledger)
