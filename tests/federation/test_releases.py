"""Whatever leaves a site was declared, was logged first, was in the dry run, and is in the statement."""

import json
import re

import numpy as np
import pytest

from ppdm_mpi.errors import PpdmError
from ppdm_mpi.federation.statement import statement
from ppdm_mpi.study.agreement import negotiation
from tests.helpers import ROOT, declare, federate

SMALL = "train -o OUT --basis-size 8"
FIXED = f"{SMALL} --sigma 2 --ridge 0.01"
MODES = [
    "check",
    "check --no-label",
    "stats",
    "stats --no-label",
    "stats --privacy none",
    "stats --graph cycle",
    SMALL,
    f"{SMALL} --method pooled",
    f"{SMALL} --method pooled --scaling tuned --no-per-site",
    f"{SMALL} --checkpoint STATE",
    "train -o OUT --method linear",
    "validate --basis-size 8",
    f"{FIXED} --method pooled --precision double",
    "train -o OUT --modules exact --allow-row-sharing",
    *(f"{FIXED} --combiner {name}" for name in ("per-class", "constrained", "stacking", "average")),
    *(f"{FIXED} --combiner {name} --keep-modules" for name in ("vote", "nearest")),
    "evaluate MODEL",
    "evaluate MODEL --no-per-site",
    "dictionary fit -o OUT --label class --no-compare",
    "dictionary fit -o OUT --label class --atoms 2 --family diagonal --checkpoint STATE",
]


def lines_of(ledger):
    return [[json.loads(line) for line in path.read_text().splitlines()] for path in sorted(ledger.iterdir())]


def assert_accounted_for(ledger, disclosure):
    """Returns the topics of the releases that depend on rows."""
    topics = set()
    for lines in lines_of(ledger):
        logged = set()
        for line in lines:
            if "release" in line:
                logged.add((line["release"], line["kind"]))
                if line["kind"] in ("masked", "unmasked"):
                    logged.add((line["release"], "public"))  # the finished total is passed on too
                if line["rows"] != "none":
                    topics.add(line["release"])
                stated = disclosure is None or any(text.startswith(line["sentence"]) for text in disclosure)
                assert stated, f"the statement leaves out {line['release']}"
            elif "to" in line:
                assert (line["topic"], line["kind"]) in logged, f"{line['topic']} is undeclared"
        assert logged
    return topics


def arguments(ppdm, mode, files, folder):
    if "MODEL" in mode:
        ppdm("train", *files, "-o", folder / "MODEL", "--basis-size", 8, "--sigma", 2, "--keep-modules")
    return [*(folder / word if word in ("OUT", "STATE", "MODEL") else word for word in mode.split()), *files]


@pytest.mark.parametrize("mode", MODES)
def test_every_message_belongs_to_a_release_that_was_planned_and_is_stated(ppdm, files, tmp_path, mode):
    words = arguments(ppdm, mode, files, tmp_path)
    planned = {release["topic"] for release in ppdm(*words, "--dry-run", "--json").json["releases"]}
    found = ppdm(*words, "--ledger", tmp_path / "ledger", "--json").json
    made = assert_accounted_for(tmp_path / "ledger", found["disclosure"])
    assert made and {topic.removesuffix(" (scale)") for topic in made} <= planned
    audited = ppdm("audit", tmp_path / "ledger", "--json").json["disclosure"]
    assert set(found["disclosure"]) <= set(audited)


def test_a_committee_of_many_small_sites_is_accounted_for(ppdm, files, tmp_path):
    words = ("train", files[0], "--sites", 33, "--scheme", "iid", "--basis-size", 8, "-o", tmp_path / "OUT")
    found = ppdm(*words, "--ledger", tmp_path / "ledger", "--json").json
    assert "normal equations" in assert_accounted_for(tmp_path / "ledger", found["disclosure"])


def test_the_columns_moments_are_summed_once(ppdm, files, tmp_path):
    ppdm("train", *files, "--basis-size", 8, "-o", tmp_path / "OUT", "--ledger", tmp_path / "ledger")
    assert [line.get("release") for line in lines_of(tmp_path / "ledger")[0]].count("column sums") == 1


def test_chunks_are_accounted_for(ppdm, files, tmp_path):
    words = ("stats", files[0], "--sites", 5, "--privacy", "chunks", "--graph", "cycle", "--breach", 0.9)
    assert_accounted_for(tmp_path, ppdm(*words, "--ledger", tmp_path, "--json").json["disclosure"])


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["demo --sites 3", "reproduce --dataset iris --repeats 2"])
def test_the_commands_on_bundled_data_are_accounted_for(ppdm, tmp_path, mode):
    found = ppdm(*mode.split(), "--ledger", tmp_path, "--json").json
    assert_accounted_for(tmp_path, found.get("disclosure"))


def plant(monkeypatch, leak):
    honest = negotiation.Negotiation.run

    async def run(self, *given, **named):
        await leak(self.fed)
        return await honest(self, *given, **named)

    monkeypatch.setattr(negotiation.Negotiation, "run", run)


@pytest.mark.parametrize(
    ("release", "cause"), [("ages", "not a declared release"), (declare("ages"), "not in the plan")]
)
def test_a_planted_sum_is_stopped_at_the_door(ppdm, files, tmp_path, monkeypatch, release, cause):
    plant(monkeypatch, lambda fed: fed.sum(release, [1.0]))
    done = ppdm("stats", *files, "--ledger", tmp_path, check=False)
    assert done.returncode == 1 and cause in done.stderr
    assert "ages" not in json.dumps(lines_of(tmp_path)).replace("messages", "")


def test_a_planted_sum_that_goes_round_the_door_is_found(ppdm, files, tmp_path, monkeypatch):
    async def leak(fed):
        await fed._sum_words("ages", np.ones(1, np.uint64))

    plant(monkeypatch, leak)
    found = ppdm("stats", *files, "--ledger", tmp_path, "--json").json
    with pytest.raises(AssertionError, match="ages is undeclared"):
        assert_accounted_for(tmp_path, found["disclosure"])


def test_a_release_that_the_statement_leaves_out_is_found(ppdm, files, tmp_path):
    found = ppdm("stats", *files, "--ledger", tmp_path, "--json").json
    with pytest.raises(AssertionError, match="leaves out"):
        assert_accounted_for(tmp_path, found["disclosure"][:-1])


def test_only_the_federation_calls_a_sites_send():
    package = ROOT / "ppdm_mpi"
    callers = {
        path.relative_to(package).parts[0]
        for path in package.rglob("*.py")
        if re.search(r"\bsite\.send\(|\._sum_words\(", path.read_text())
    }
    assert callers - {"network"} == {"federation"}


def test_what_is_declared_as_a_sum_cannot_be_sent_as_it_is():
    with pytest.raises(PpdmError, match="declared as a sum"):
        federate(2, lambda fed: fed.gather(declare("ages"), 40))


def test_the_statement_counts_repeats_and_leads_with_warnings():
    def entry(topic, sentence, rows="any"):
        return {"release": topic, "sentence": sentence, "rows": rows}

    log = [entry("a", "A."), entry("b", "A."), {"warning": "W."}, *[entry("c", "C.")] * 6]
    assert statement(log + [entry("d", "D.", "none")] * 2) == ["W.", "A.", "C. (Released 6 times.)", "D."]


def test_each_tried_width_is_stated(ppdm, files, tmp_path):
    words = ("--method", "pooled", "--scaling", "tuned", "--basis-size", 8, "--ledger", tmp_path / "ledger")
    found = ppdm("train", *files, *words, "-o", tmp_path / "model.h5", "--json").json
    tried = sum(line.get("release") == "tuning statistics" for line in lines_of(tmp_path / "ledger")[0])
    assert tried > 2 and any(f"Released {tried} times" in text for text in found["disclosure"])
