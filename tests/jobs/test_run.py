import json

import pytest

from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.run import RunOptions, run_sites
from tests.helpers import declare


def test_ctrl_c_reaches_a_script_as_itself_and_the_ledger_records_the_end(tmp_path):
    async def program(fed):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_sites(1, program, RunOptions(ledger=tmp_path))
    assert json.loads((tmp_path / "site-000.jsonl").read_text().splitlines()[-1])["end"] == 1


@pytest.mark.parametrize("timeout", [0, -1, float("nan")])
def test_a_time_out_that_is_not_positive_is_refused(timeout):
    with pytest.raises(InputError, match="timeout must be a number above zero"):
        run_sites(1, lambda fed: fed.sum_counts(declare("ones"), 1), RunOptions(timeout=timeout))


def test_nothing_is_sent_that_the_ledger_cannot_record(tmp_path):
    (tmp_path / "site-002.jsonl").mkdir()
    sent = []
    with pytest.raises(InputError, match=r"site 2, .*cannot write the ledger"):
        run_sites(
            3,
            lambda fed: fed.sum_counts(declare("ones"), 1),
            RunOptions(ledger=tmp_path, on_send=sent.append),
        )
    assert not sent
