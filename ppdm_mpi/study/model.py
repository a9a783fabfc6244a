"""The model file. docs/model-file.md describes the format."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ppdm_mpi.data.schema import Schema
from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.outcomes.assessment import Assessment
from ppdm_mpi.outcomes.decision import Decision
from ppdm_mpi.outcomes.targets import Labels
from ppdm_mpi.registry import predictor_of
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.hdf5 import FileContents, read_file, write_file
from ppdm_mpi.study.predictor import Predictor
from ppdm_mpi.study.settings import Settings

KIND = "model"
VERSION = 3


@dataclass(frozen=True)
class Trained:
    #: None at a site that was not sent the modules that it would need.
    predictor: Predictor | None
    #: With all that was chosen filled in.
    settings: Settings
    sites: int
    class_counts: Ints
    #: None if the method gives no figure for new rows.
    assessment: Assessment | None
    #: The mutual validation matrix, at site 0 of a committee.
    S: Floats | None = None
    #: The form in which pooled ridge summed its statistics.
    sum_form: str | None = None


@dataclass(frozen=True)
class Model:
    """A predictor with the encoding of its inputs, and the record of its training."""

    schema: Schema
    trained: Trained
    seconds: dict[str, float]
    disclosure: list[str]
    #: The seed, graph, privacy mode and minimum rows of the run.
    run: dict[str, Any]
    #: The format version of the file that it was read from.
    version: int = VERSION
    #: What the run shared, in a sentence or two. Only the run itself knows it.
    shared: str = ""
    #: The columns' deviations, where the schema has not recorded them.
    spreads: Floats | None = None

    @property
    def predictor(self) -> Predictor:
        assert self.trained.predictor
        return self.trained.predictor

    @property
    def marks(self) -> dict[str, bool]:
        return {"holds_rows": self.trained.settings.exact, "holds_modules": bool(self.predictor.modules)}

    def scores(self, X: Floats) -> Floats:
        """The scores (n, classes), or the number (n, 1), for encoded rows in which a gap is NaN."""
        return self.predictor.scores(self.inputs(X))

    def predictions(self, X: Floats, asked: Decision | None = None) -> Labels:
        """Each row's class code or number, (n,). What is `asked` goes before the model's own threshold."""
        if self.schema.numeric:
            return self.scores(X)[:, 0]
        decision = (asked or Decision()).over(self.trained.settings, self.schema.classes)
        if decision.threshold is None:
            return self.predictor.predictions(self.inputs(X), self.trained.settings.mixed)
        scores = self.scores(X)
        return decision.predictions(self.schema.classes, scores, self.predictor.probabilities(scores))

    def inputs(self, X: Floats) -> Floats:
        """X as the predictor takes it: a copy with the gaps filled, unless it reads gaps itself."""
        return X if self.predictor.reads_gaps or not np.isnan(X).any() else self.schema.impute(X.copy())


def save_model(path: PathLike, model: Model) -> None:
    """Write atomically. A file that holds rows or modules is readable by its owner only."""
    private = any(model.marks.values())
    write_file(path, KIND, VERSION, *model_contents(model), private=private, marks=model.marks)


def load_model(path: PathLike) -> Model:
    return model_from(read_file(path, KIND, VERSION))


def model_contents(model: Model) -> tuple[dict[str, Any], dict[str, Any]]:
    """The JSON values and the arrays of the model's file."""
    trained, assessment = model.trained, model.trained.assessment
    predictor, arrays = model.predictor.stored()
    meta = {
        "schema": model.schema.to_json(),
        "settings": asdict(trained.settings),
        "predictor": {"kind": model.predictor.kind, **predictor},
        "sites": trained.sites,
        "assessment": assessment and {name: v for name, v in vars(assessment).items() if name != "confusion"},
        "form": trained.sum_form,
        "seconds": model.seconds,
        "disclosure": model.disclosure,
        "run": model.run,
        **model.marks,
    }
    record = {"class_counts": trained.class_counts, "confusion": assessment and assessment.confusion}
    return meta, {name: a for name, a in {**arrays, **record, "S": trained.S}.items() if a is not None}


def model_from(file: FileContents) -> Model:
    """The inverse of `model_contents`."""
    try:
        return _model_in(file)
    except InputError as error:
        raise (error if error.file else file.damaged(error.cause)) from None
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise file.damaged(f"its contents do not fit together ({type(error).__name__}: {error})") from None


def _model_in(file: FileContents) -> Model:
    meta = _from_version_1(file) if file.version == 1 else file.meta
    meta = _with_row_sharing_in_run(meta)
    schema, settings = Schema.from_json(meta["schema"]), Settings(**meta["settings"])
    if settings.positive not in (None, *schema.classes):
        raise ValueError("its positive class is none of its classes")
    sites, outputs = int(meta["sites"]), len(schema.classes) or 1
    if (kind := predictor_of(settings.method)).kind != meta["predictor"]["kind"]:
        raise ValueError("its predictor is not its method's")
    predictor = kind.restored(meta["predictor"], file.array, len(schema.features), outputs)
    if (G := predictor.site_weights) is not None and len(G) != sites:
        raise ValueError("its weights do not fit its sites")
    assessment = meta["assessment"] and _assessment_in(file, meta["assessment"], sites, len(schema.classes))
    S = file.array("S", (sites, sites)) if "S" in file.arrays else None
    counts = file.array("class_counts", (outputs,)).astype(np.int64)
    trained = Trained(predictor, settings, sites, counts, assessment, S, meta["form"])
    seconds = {str(phase): float(spent) for phase, spent in meta["seconds"].items()}
    disclosure, spreads = list(map(str, meta["disclosure"])), _spreads_in(file) if file.version == 1 else None
    return Model(schema, trained, seconds, disclosure, dict(meta["run"]), file.version, spreads=spreads)


def _assessment_in(file: FileContents, meta: dict[str, Any], sites: int, classes: int) -> Assessment:
    rates = meta["site_rates"] and [[_optional(a), _optional(b)] for a, b in meta["site_rates"]]
    confusion = file.array("confusion", (classes, classes)).astype(np.int64) if classes else None
    rows, limits = int(meta["rows"]), meta["interval"]
    if rows < 1 or (confusion is not None and confusion.sum() != rows) or (rates and len(rates) != sites):
        raise ValueError("its record of training is incomplete")
    return Assessment(
        str(meta["method"]),
        rows,
        float(meta["error"]),
        limits and (float(limits[0]), float(limits[1])),
        confusion,
        dict(meta["figures"]),
        _optional(meta["vote_error"]),
        rates,
    )


def _from_version_1(file: FileContents) -> dict[str, Any]:
    """Version 1 held Gaussian kernel classifiers only, and left their description to the settings."""
    meta, confusion = file.meta, file.array("confusion", (None, None))
    settings = meta["settings"]
    combiner, kept = settings["combiner"], settings["modules"] == "exact" or settings["keep_modules"]
    rule = combiner if combiner in ("vote", "nearest") else "weighted"
    predictor = {
        "kind": "kernel",
        "family": "gaussian",
        "sigma": settings["sigma"],
        "label": None,
        "parts": [],
        "sharpness": meta["sharpness"],
        "rule": None if settings["method"] == "pooled" else rule,
        "modules": settings["modules"] if kept else None,
        "stacked": combiner == "stacking",
        "softness": meta["softness"],
    }
    assessment = {
        "method": "leave-one-out",
        "rows": confusion.sum(),
        "error": 1 - confusion.trace() / max(confusion.sum(), 1),
        "interval": None,
        "figures": {},
        "vote_error": meta["vote_error"],
        "site_rates": meta["site_rates"],
    }
    return meta | {"predictor": predictor, "assessment": assessment}


def _spreads_in(file: FileContents) -> Floats:
    """Version 1 has the columns' deviations as its scales, or else one scale that its centres refine."""
    scales, settings = file.array("scaling/scale", (None,)), file.meta["settings"]
    centres = file.array(
        "modules/rows" if settings["modules"] == "exact" else "landmarks", (None, len(scales))
    )
    return scales if settings["scaling"] == "standard" else scales * np.maximum(centres.std(axis=0), 1)


def _with_row_sharing_in_run(meta: dict[str, Any]) -> dict[str, Any]:
    """Up to version 2, `allow_row_sharing` was a setting of training."""
    settings = dict(meta["settings"])
    run = {"allow_row_sharing": settings.pop("allow_row_sharing", False), **meta["run"]}
    return meta | {"settings": settings, "run": run}


def _optional(value: Any) -> float | None:
    return None if value is None else float(value)
