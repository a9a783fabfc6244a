"""What one more row can change, from the files to the wire, when the released totals are held fixed."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from ppdm_mpi import api
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.federation.budget import Guarantee
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.private_stats import private_stats
from ppdm_mpi.jobs.run import RunOptions
from ppdm_mpi.jobs.sources import Sources
from ppdm_mpi.methods.private import fitting
from ppdm_mpi.privacy import sampler, statistics
from ppdm_mpi.privacy.bounded import GRID_BOUND
from ppdm_mpi.study.model import model_contents
from ppdm_mpi.study.settings import Settings

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TASKS = ["classify", "regress", "stats", "wide"]
ODD = [
    "",
    "?",
    "NA",
    "inf",
    "-inf",
    "1e999",
    "0",
    "-0",
    "007",
    "<5",
    '"1,5"',
    '"',
    "é\0",
    "Total",
    "age",
    "1;2",
]
numbers = st.one_of(st.floats().map(repr), st.sampled_from(ODD))
lines = st.one_of(
    st.tuples(
        numbers,
        numbers,
        st.sampled_from(["a", "B", "d", *ODD]),
        st.sampled_from(["yes", "no", *ODD]),
        st.one_of(st.sampled_from(["ill", "well", "1e300", "-5"]), numbers),
    ),
    st.lists(numbers, max_size=7),
).map(",".join)


@dataclass
class Transcript:
    #: By site, each sum's release and that site's part, which has no noise here.
    parts: list = field(default_factory=lambda: [[], [], []])
    totals: list = field(default_factory=list)
    messages: list = field(default_factory=list)
    warnings: list = field(default_factory=list)
    result: object = None


def observe(study, task, files, fixed=None):
    """Run the task. With `fixed`, every sum gives the total that it gave in that transcript."""
    seen, send = Transcript(), Federation.sum_charged

    async def sum_charged(fed, release, part, charge):
        seen.parts[fed.site.index].append((release, charge.rho, part.copy()))
        total = await send(fed, release, part, charge)
        if fed.site.index == 0:
            seen.totals.append(total)
        return fixed.totals[charge.number] if fixed else total

    def on_send(message):
        readable = not message.topic.startswith("noisy") and message.topic != "public keys"
        arrays = [array.tobytes() if readable else array.shape for array in message.arrays]
        seen.messages.append((*message[:4], arrays, message.header))

    sources = Sources(files, columns=ColumnOptions(schema=study.schema))
    run = RunOptions(alone=True, threads=1, on_send=on_send, on_warning=seen.warnings.append)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Federation, "sum_charged", sum_charged)
        patch.setattr(sampler, "discrete_gaussian", lambda scale, size: np.zeros(size, np.int64))
        patch.setattr("ppdm_mpi.privacy.noise.secrets.token_hex", lambda size: "0" * 2 * size)
        if task == "wide":
            patch.setattr(fitting, "_FULL_COVARIANCE_WIDTH", 2)
        if task == "stats":
            seen.result = private_stats(sources, run, True, Guarantee(epsilon=8))
        else:
            chosen = Settings(epsilon=8, task="regress" if task == "regress" else "classify")
            meta, arrays = model_contents(api.train(sources, None, chosen, run))
            seen.result = meta, {name: array.tobytes() for name, array in arrays.items()}
    return seen


def moves(study, task, before, files):
    """How far each release moved, as a share of its bound. Nothing else may have changed."""
    after = observe(study, task, files, before)
    for old, new in zip(before.messages, after.messages, strict=True):
        assert old == new
    assert (after.warnings, after.result) == (before.warnings, before.result)
    moved = {}
    for old, new in zip(zip(*before.parts, strict=True), zip(*after.parts, strict=True), strict=True):
        assert [each[:2] for each in old] == [each[:2] for each in new]
        changes = np.concatenate([(b[2] - a[2]).ravel() for a, b in zip(old, new, strict=True)])
        squared = sum(change**2 for change in changes.tolist())
        assert squared <= GRID_BOUND**2, old[0][0].topic
        moved[old[0][0]] = max(moved.get(old[0][0], 0), squared**0.5 / GRID_BOUND)
    return moved


def added(study, line, site, place):
    rows = study.lines[site]
    other = study.write("other.csv", [*rows[:place], line, *rows[place:]])
    return [other if index == site else file for index, file in enumerate(study.files)]


@pytest.mark.parametrize("task", TASKS)
def test_an_extreme_row_moves_every_release_but_only_within_its_bound(make_study, task):
    study = make_study(rows=100, numeric=task == "regress")
    line = "1e300,1e300,b,yes," + ("-1e300" if task == "regress" else "well")
    moved = moves(study, task, observe(study, task, study.files), added(study, line, 1, 50))
    declared = statistics.RELEASES if task == "stats" else fitting.releases(task == "regress")
    assert set(moved) == {release for release in declared if not release.data_free}
    assert min(moved.values()) > 0.4


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_any_row_changes_nothing_but_the_parts_and_those_within_their_bounds(make_study, task):
    study = make_study(rows=100, numeric=task == "regress")
    before = observe(study, task, study.files)

    @settings(max_examples=12, suppress_health_check=[HealthCheck.too_slow])
    @given(lines, st.integers(0, 2), st.sampled_from([0, 33, 100]))
    @example(",,,,ill", 0, 0)
    @example("age,dose,ward,smoker,outcome", 0, 33)
    @example('1,"2,a,no,ill', 2, 0)
    @example("inf,-inf,d,maybe,well", 1, 100)
    def check(line, site, place):
        moves(study, task, before, added(study, line, site, place))

    check()


@pytest.mark.parametrize("task", ["classify", "stats"])
@pytest.mark.slow
def test_a_site_may_have_no_row(make_study, task):
    study = make_study(rows=100)
    empty = [study.write("empty.csv", []), *study.files[1:]]
    one_row = [study.write("one.csv", study.lines[0][:1]), *study.files[1:]]
    assert all(moves(study, task, observe(study, task, empty), one_row).values())
