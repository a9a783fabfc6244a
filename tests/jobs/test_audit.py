import json
import shutil
from collections import Counter

import numpy as np
import pytest

from ppdm_mpi.jobs.audit import MEANINGS, audit
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.message import KINDS, Message
from tests.helpers import ROOT, declare

RELEASED_LEDGER = ROOT / "tests/storage/released/1/ledger"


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
    path.write_text(body + json.dumps({"run": json.loads(body.splitlines()[0])["run"], "end": 2}))
    text = words(ppdm("audit", path))
    assert "ledgers of 1 of the 3 sites" in text and "failed or was stopped at site 1." in text


def test_the_disclosure_is_the_run_s_statement_and_the_warnings_lead(ppdm, tmp_path):
    async def risky(fed):
        await summing(fed)
        await summing(fed)
        fed.warn_of_risk("site 2's rows may be recoverable", "Pool it with another")
        if fed.site.index == 1:
            fed.note_own_risk("has only 3 rows")

    outcome = run_sites(3, risky, RunOptions(ledger=tmp_path, on_warning=lambda text: None))
    found = ppdm("audit", tmp_path, "--json").json
    assert found["disclosure"] == outcome.disclosure
    assert found["findings"][:2] == ["Site 2's rows may be recoverable.", "Site 1 has only 3 rows."]
    (doses,) = [each for each in found["releases"] if each["topic"] == "doses"]
    assert (doses["kind"], doses["sites"], doses["times"]) == ("masked", [0, 1, 2], 2)
    assert ppdm("audit", tmp_path).stdout.splitlines()[1] == "  - Site 2's rows may be recoverable."


@pytest.mark.parametrize("version", [1, 2])
def test_a_write_cut_short_at_any_byte_costs_only_that_record(ledger, version):
    folder = shutil.copytree(RELEASED_LEDGER, ledger / "old") if version == 1 else ledger
    path = folder / "site-001.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    whole = [json.loads(line) for line in lines]
    for number in (0, next(i for i, entry in enumerate(whole) if "to" in entry), len(lines) - 1):
        before = sum("to" in entry for entry in whole[:number])
        for cut in range(1, len(lines[number]) - 1, 23):
            # A second run appends straight to the piece, as one that was already under way would.
            for later in ([], lines):
                path.write_bytes(b"".join([*lines[:number], lines[number][:cut], *later]))
                found = audit(folder)
                own = found.ledgers[1]
                assert own.messages.total() == before + sum("to" in entry for entry in whole) * bool(later)
                assert own.gaps == [number + 1]
                assert f"cut short at line {number + 1}." in str(found.findings())


def test_a_run_after_a_torn_write_starts_a_new_line(ledger):
    path = ledger / "site-001.jsonl"
    path.write_bytes(path.read_bytes()[:-5])
    run_sites(3, summing, RunOptions(ledger=ledger))
    assert [run.status for run in audit(ledger).ledgers[1].runs] == [None, 0]
    assert path.read_text().count('\n{"run"') == path.read_text().count('{"run"') - 1


def test_two_jobs_on_one_ledger_each_keep_their_end(tmp_path):
    first, second = Ledger(tmp_path), Ledger(tmp_path)
    first.begin([0], 5, {})
    second.begin([0], 2, {})
    first.record(Message(0, 4, "doses", "masked", (), None), 80, "summing")
    first.end(75)
    second.end(0)
    (own,) = audit(tmp_path).ledgers
    assert [(run.sites, run.status) for run in own.runs] == [(5, 75), (2, 0)] and own.bytes["masked"] == 80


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
        (2, lambda line: b"[1]", "damaged"),
        (2, lambda line: b"[" * 100_000, "damaged"),
        (None, changed(kind="secret"), "damaged"),
        (None, changed(to=3), "damaged"),
        (None, changed(bytes=-1), "damaged"),
        (None, changed(topic=["x"]), "damaged"),
    ],
)
def test_damaged_foreign_and_newer_ledgers_are_refused(ppdm, ledger, number, change, cause):
    path = ledger / "site-001.jsonl"
    lines = path.read_bytes().split(b"\n")
    number = number or next(i for i, line in enumerate(lines, 1) if b'"to":' in line)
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
