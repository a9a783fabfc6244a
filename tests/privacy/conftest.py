import json

import numpy as np
import pytest

from ppdm_mpi.privacy import sampler

HEADER = "age,dose,ward,smoker,outcome"
SCHEMA = {
    "label": "outcome",
    "classes": ["ill", "other", "well"],
    "columns": {
        "age": {"min": 0, "max": 120},
        "dose": "number",
        "ward": ["a", "b", "c"],
        "smoker": ["no", "yes"],
    },
}


def patients(count, seed, numeric=False):
    """Lines of a file whose outcome follows from the age, the dose and the ward."""
    rng = np.random.default_rng(seed)
    age, dose = rng.normal(60, 12, count), rng.normal(0.004, 0.001, count)
    ward, smoker = rng.choice(["a", "b", "c"], count), rng.choice(["no", "yes"], count)
    risk = (age - 60) / 12 + (dose - 0.004) / 0.001 + (ward == "b")
    outcome = 100 + 10 * risk if numeric else np.array(["well", "other", "ill"])[np.digitize(risk, [-0.4, 1])]
    return [",".join(map(str, row)) for row in zip(age, dose, ward, smoker, outcome, strict=True)]


class Study:
    """Three sites' files, a test file and the schema."""

    def __init__(self, folder, rows=300, numeric=False, **changes):
        folder.mkdir(exist_ok=True)
        self.folder, self.schema, self.model = folder, folder / "study.json", folder / "model.h5"
        self.lines = [patients(rows, seed, numeric) for seed in range(3)]
        self.files = [self.write(f"site-{site}.csv", lines) for site, lines in enumerate(self.lines)]
        self.test = self.write("test.csv", patients(300, 9, numeric))
        schema = {key: value for key, value in SCHEMA.items() if not (numeric and key == "classes")}
        self.schema.write_text(json.dumps(schema | changes))

    def write(self, name, lines):
        path = self.folder / name
        path.write_text("\n".join([HEADER, *lines]) + "\n")
        return path

    def command(self, name, epsilon):
        output = ["-o", self.model] if name == "train" else []
        return [name, *self.files, "--schema", self.schema, "--epsilon", epsilon, *output, "--quiet"]


@pytest.fixture
def make_study(tmp_path):
    return lambda name="study", **given: Study(tmp_path / name, **given)


@pytest.fixture
def study(make_study):
    return make_study()


@pytest.fixture
def quick_noise(monkeypatch):
    """Seeded, rounded normal draws in place of the exact sampler. They are quick, and tests can repeat."""
    rng = np.random.default_rng(0)
    monkeypatch.setattr(
        sampler, "discrete_gaussian", lambda scale, size: np.rint(rng.normal(0, scale, size)).astype(np.int64)
    )
