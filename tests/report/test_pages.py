import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdm_mpi.data.datasets import bundled_path
from ppdm_mpi.jobs.inspect import summarise
from ppdm_mpi.methods.kernel.predictor import Weighted
from ppdm_mpi.report.axes import Scale
from ppdm_mpi.report.heatmap import heat_map
from ppdm_mpi.report.model_page import model_page
from ppdm_mpi.study.model import load_model

WINE = bundled_path("wine")
FIXED = ["--sigma", 3, "--ridge", 1e-3]
MARKUP = ["<b>bold</b>", '"><img src=x>', "</svg><script>", "a&amp;b", "{{ 7*7 }}", "</title>'"]
SLOW = pytest.mark.slow
VOID = {"meta"}


class Page(HTMLParser):
    """A page's elements, and the text in each section. Parsing checks that it is whole and self-contained."""

    def __init__(self, source):
        super().__init__()
        self.source, self.open, self.tags, self.texts, self.section = source, [], set(), {}, None
        self.feed(source)
        assert not self.open
        assert not self.tags & {"script", "img", "link", "iframe", "a", "b", "object", "image"}
        assert not re.search(r"url\(|@import|https?:|\b(nan|inf)\b|>None<", source)

    def handle_starttag(self, tag, attributes):
        assert not any(name in ("src", "href") or name.startswith("on") for name, _ in attributes)
        self.tags.add(tag)
        self.open += [tag] * (tag not in VOID)
        if tag == "section":
            self.section = dict(attributes)["id"]

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if data.strip():
            self.texts.setdefault(self.section, []).append((self.open[-1], data.strip()))

    def within(self, section, tag=None):
        return [text for found, text in self.texts[section] if tag in (None, found)]

    def says(self, section, words):
        return words in " ".join(" ".join(self.within(section)).split())


@pytest.fixture
def report(ppdm, tmp_path):
    def page(path, *flags):
        ppdm("report", path, "-o", tmp_path / "page.html", *flags)
        return Page((tmp_path / "page.html").read_text(encoding="utf-8"))

    return page


@pytest.fixture
def train(ppdm, tmp_path):
    def model(*flags, data=WINE):
        ppdm("train", data, "-o", tmp_path / "m.h5", *FIXED, "--allow-row-sharing", *flags)
        return tmp_path / "m.h5"

    return model


def test_a_committees_page_shows_the_models_own_figures(train, report, ppdm):
    path = train("--sites", 5, "--scheme", "paper")
    page, found = report(path), ppdm("inspect", path, "--json").json
    assert page.within("validation", "text") == [f"{100 * s:.0f}" for s in np.ravel(found["S"])]
    weights = [int(text.replace("−", "-")) for text in page.within("weights", "text")]
    assert weights == pytest.approx(100 * np.ravel(found["G"]) / np.abs(found["G"]).max(), abs=0.5)
    assert page.within("confusion", "text") == list(map(str, np.ravel(found["validation"]["confusion"])))
    rates = [[f"{site[key]:.1%}" for key in ("alone", "together")] for site in found["site_accuracy"]]
    assert np.reshape(page.within("gains", "td"), (5, 4))[:, 1:3].tolist() == rates
    assert page.within("classes", "td")[2::4] == [f"{r:.1%}" for r in found["validation"]["recall"].values()]
    assert page.within(None, "strong")[0] == f"{1 - found['validation_error']:.1%}"
    assert page.within("time", "span")[::2] == list(found["seconds"])
    assert page.within("disclosure", "li") == found["disclosure"]
    assert str(path.parent) not in page.source


@pytest.mark.parametrize(
    ("flags", "section", "words"),
    [
        ("--sites 1", "disclosure", "nothing was sent"),
        ("--sites 4 --method pooled", None, "Pooled ridge"),
        ("--sites 4 --combiner stacking", "weights", "length of that vector"),
        ("--sites 4 --combiner average", "weights", "100"),
        ("--sites 4 --combiner vote --keep-modules", "weights", "each of the 4 modules has one vote"),
        ("--sites 4 --combiner nearest --keep-modules", None, "holds each site's module"),
        ("--sites 4 --modules exact", None, "holds the sites' training rows"),
        ("--sites 4 --no-per-site", "gains", "withheld"),
        pytest.param("--sites 40 --method pooled", "gains", "22 sites had too few rows", marks=SLOW),
        ("--sites 4 --method pooled --min-rows 50", "gains", "No site had enough"),
        pytest.param("--sites 30 --method pooled", "gains", "from the highest to the lowest", marks=SLOW),
    ],
)
def test_every_kind_of_classifier_has_a_page(flags, section, words, train, report):
    page = report(train(*flags.split()))
    assert page.says(section, words)
    assert ("validation" in page.texts) == ("pooled" not in flags)


def test_markup_in_labels_columns_and_file_names_shows_as_text(train, report, ppdm, tmp_path):
    rng, data = np.random.default_rng(0), tmp_path / "d.csv"
    frame = pd.DataFrame(rng.normal(size=(120, len(MARKUP))), columns=MARKUP)
    frame.assign(kind=MARKUP * 20, **{"<i>label</i>": [*MARKUP[1:], "right\u202eleft"] * 20}).to_csv(data)
    model = train("--sites", 3, data=data).rename(tmp_path / "<b>m.h5")
    page = report(model)
    assert set(page.within("settings", "bdi")) > set(MARKUP)
    assert set(page.within("classes", "td")) > {*MARKUP[1:], "right\\u202eleft"}
    assert set(page.within("confusion", "span")) > set(MARKUP[1:])
    assert page.within(None, "code") == ["<b>m.h5", "<i>label</i>"]

    ppdm("dictionary", "fit", data, "--atoms", 1, "--no-compare", "-o", tmp_path / "dictionary")
    page = report(tmp_path / "dictionary")
    assert set(page.within("atoms", "td")) > {*MARKUP, *(f"kind={name}" for name in MARKUP)}


@pytest.mark.parametrize("alone", [0.5, None])
def test_a_thousand_sites_and_a_hundred_classes_make_a_small_page(alone, train):
    model, rng = load_model(train("--sites", 3)), np.random.default_rng(0)
    classes = replace(model.schema.labels, levels=tuple(f"class {c}" for c in range(100)))
    rates = [[alone, rate] for rate in rng.random(1000).tolist()]
    network = replace(model.predictor.network, weights=model.predictor.network.weights.repeat(34, 1)[:, :100])
    trained = replace(
        model.trained,
        predictor=replace(model.predictor, network=network, rule=Weighted(rng.normal(size=(1000, 100)))),
        sites=1000,
        class_counts=np.full(100, 50),
        assessment=replace(
            model.trained.assessment, confusion=rng.poisson(0.02, (100, 100)), site_rates=rates
        ),
        S=rng.random((1000, 1000)),
    )
    page = Page(
        model_page(
            replace(model, schema=replace(model.schema, labels=classes), trained=trained),
            summarise(model),
            "m",
        )
    )
    assert len(page.source) < 1e6
    assert page.says("validation", "the mean of 8 × 8 values")
    assert len(page.within("gains", "td")) == 4000
    assert page.says("gains", "No site was also fitted alone") == (alone is None)


def test_a_dictionarys_page_shows_private_parts_only_when_asked(report, ppdm, tmp_path):
    folder = tmp_path / "d"
    flags = ["--sites", 3, "--drop", -1, "--atoms", 3, "--family", "diagonal", "--json"]
    found = ppdm("dictionary", "fit", WINE, "-o", folder, *flags).json
    page = report(folder / "dictionary.h5")
    means = [float(text.replace(",", "")) for text in page.within("atoms", "text")]
    assert means == pytest.approx(np.transpose(found["means"]).ravel(), rel=5e-3)
    assert re.search('points="(.*?)"', page.source)[1].count(",") == found["steps"]
    assert page.within("disclosure", "li") == found["disclosure"]
    assert "weights" not in page.texts

    weights = ppdm("dictionary", "show", folder, "--site", 2, "--json").json["local"][0]["weights"]
    assert report(folder, "--site", 2).within("weights", "text") == [f"{100 * w:.0f}" for w in weights]
    assert (tmp_path / "page.html").stat().st_mode & 0o077 == 0
    verdicts = report(folder, "--all-sites").within("gains", "td")[4::5]
    assert verdicts == [site["comparison"]["verdict"] for site in found["local"]]
    assert (
        "no private file for site 7"
        in ppdm("report", folder, "-o", tmp_path / "x", "--site", 7, check=False).stderr
    )


def test_bad_input_is_refused_and_harms_no_file(train, ppdm, tmp_path):
    model, page = train(), tmp_path / "page.html"
    ppdm("report", model, "-o", page)
    earlier, before = page.read_text(), model.read_bytes()
    for arguments, message in [
        ([tmp_path / "absent.h5", "-o", page], "no such file"),
        ([WINE, "-o", page], "not a ppdm model file"),
        ([tmp_path, "-o", page], "cannot read the dictionary"),
        ([model, "-o", page, "--site", 0], "apply to a dictionary"),
        ([model, "-o", model], "also an input"),
        ([model, "-o", tmp_path / "absent" / "page.html"], "no folder"),
    ]:
        done = ppdm("report", *arguments, check=False)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert (page.read_text(), model.read_bytes()) == (earlier, before)


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=5))
def test_a_scale_holds_its_values_with_a_few_ticks(values):
    scale = Scale.around(values, 0.05)
    assert all(-1e-3 <= scale.across(value) <= 100 + 1e-3 for value in values)
    assert 2 <= len(scale.axis("", str).ticks) <= 8


def test_a_large_map_draws_the_means_of_blocks():
    values = np.zeros((251, 2))
    values[:3, 0], values[-2:, 1] = (3, 0, 0), (4, 0)
    drawn = heat_map(values, ("Row", range(251)), ("Column", "ab"), str)
    assert (drawn.block, drawn.ends) == ((3, 1), ("0.0", "2.0"))
    assert drawn.paths[drawn.ramp[-1]] == "M1 249h1v3h-1z"
    assert drawn.paths[drawn.ramp[4]] == "M0 0h1v3h-1z"
