"""The model file. docs/model-file.md describes the format."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ppdm_mpi.data.schema import Schema
from ppdm_mpi.errors import InputError
from ppdm_mpi.maths.classifier import Classifier, Nearest, Rule, Vote, Weighted
from ppdm_mpi.maths.kernel import KernelModel
from ppdm_mpi.maths.scaling import Scaler
from ppdm_mpi.protocols.supervised.results import Trained
from ppdm_mpi.protocols.supervised.scoring import Assessment
from ppdm_mpi.protocols.supervised.settings import Settings
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.hdf5 import FileContents, read_file, write_file

KIND = "model"
VERSION = 1


@dataclass(frozen=True)
class Model:
    """A classifier with the encoding of its inputs, and the record of its training."""

    schema: Schema
    trained: Trained
    seconds: dict[str, float]
    disclosure: list[str]
    #: The seed, graph, privacy mode and minimum rows of the run.
    run: dict[str, Any]

    @property
    def classifier(self) -> Classifier:
        assert self.trained.classifier
        return self.trained.classifier

    @property
    def marks(self) -> dict[str, bool]:
        return {"holds_rows": self.trained.settings.exact, "holds_modules": bool(self.classifier.modules)}


def save_model(path: PathLike, model: Model) -> None:
    """Write atomically. A file that holds rows or modules is readable by its owner only."""
    trained, classifier, assessment = model.trained, model.classifier, model.trained.assessment
    rule, modules = classifier.rule, classifier.modules
    meta = {
        "schema": model.schema.to_json(),
        "settings": asdict(trained.settings),
        "sites": trained.sites,
        "sharpness": classifier.sharpness,
        "vote_error": assessment.vote_error,
        "site_rates": assessment.site_rates,
        "softness": rule.softness if isinstance(rule, Nearest) else None,
        "form": trained.form,
        "seconds": model.seconds,
        "disclosure": model.disclosure,
        "run": model.run,
        **model.marks,
    }
    arrays: dict[str, Any] = {
        "scaling/shift": classifier.scaler.shift,
        "scaling/scale": classifier.scaler.scale,
        "class_counts": trained.class_counts,
        "confusion": assessment.confusion,
        "S": trained.S,
        "G": rule.weights if isinstance(rule, Weighted) else None,
    }
    if trained.settings.exact:
        arrays["modules/rows"] = np.concatenate([module.centres for module in modules])
    else:
        arrays["landmarks"] = (classifier.network or modules[0]).centres
        arrays["weights"] = classifier.network.weights if classifier.network else None
    if modules:
        arrays["modules/weights"] = np.concatenate([module.weights for module in modules])
        arrays["modules/sizes"] = np.array([len(module.weights) for module in modules])
    if isinstance(rule, Nearest):
        arrays |= {"nearest/members": rule.members, "nearest/centroids": rule.centroids}
    present = {name: array for name, array in arrays.items() if array is not None}
    write_file(path, KIND, VERSION, meta, present, private=bool(modules), marks=model.marks)


def load_model(path: PathLike) -> Model:
    file = read_file(path, KIND, VERSION)
    try:
        return _model_in(file)
    except InputError as error:
        raise (error if error.file else file.damaged(error.cause)) from None
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise file.damaged(f"its contents do not fit together ({type(error).__name__}: {error})") from None


def _model_in(file: FileContents) -> Model:
    meta = file.meta
    schema, settings, sites = (
        Schema.from_json(meta["schema"]),
        Settings(**meta["settings"]),
        int(meta["sites"]),
    )
    C = len(schema.classes)
    classifier = _classifier_in(file, settings, sites, len(schema.features), C)
    rates = meta["site_rates"] and [[_optional(a), _optional(b)] for a, b in meta["site_rates"]]
    confusion = file.array("confusion", (C, C)).astype(np.int64)
    if confusion.sum() < 1 or (rates and len(rates) != sites):
        raise ValueError("its record of training is incomplete")
    assessment = Assessment(confusion, classifier.sharpness, _optional(meta["vote_error"]), rates)
    S = file.array("S", (sites, sites)) if "S" in file.arrays else None
    counts = file.array("class_counts", (C,)).astype(np.int64)
    trained = Trained(classifier, settings, sites, counts, assessment, S, meta["form"])
    seconds = {str(phase): float(spent) for phase, spent in meta["seconds"].items()}
    return Model(schema, trained, seconds, list(map(str, meta["disclosure"])), dict(meta["run"]))


def _classifier_in(file: FileContents, settings: Settings, sites: int, d: int, C: int) -> Classifier:
    scaler = Scaler(file.array("scaling/shift", (d,)), file.array("scaling/scale", (d,)))
    sigma, sharpness = settings.sigma, float(file.meta["sharpness"])
    if not (sigma and settings.ridge and (scaler.scale > 0).all() and 0 < sharpness < np.inf):
        raise ValueError("a scale is not positive")
    centres = file.array("modules/rows" if settings.exact else "landmarks", (None, d))
    rule = None if settings.method == "pooled" else _rule_in(file, settings, sites, d, C)

    modules = []
    if settings.exact or settings.keep_modules:
        sizes = file.array("modules/sizes", (sites,)).astype(np.int64)
        if sizes.min() < 1 or (
            sizes.sum() != len(centres) if settings.exact else (sizes != len(centres)).any()
        ):
            raise ValueError("its modules' sizes are wrong")
        weights = file.array("modules/weights", (int(sizes.sum()), C))
        for part in map(slice, sizes.cumsum() - sizes, sizes.cumsum()):
            modules.append(KernelModel(centres[part] if settings.exact else centres, weights[part], sigma))

    network = None
    if isinstance(rule, Weighted) and settings.exact:
        network = rule.merged(modules)
    elif rule is None or isinstance(rule, Weighted):
        network = KernelModel(centres, file.array("weights", (len(centres), C)), sigma)
    return Classifier(scaler, network, rule, tuple(modules), sharpness)


def _rule_in(file: FileContents, settings: Settings, sites: int, d: int, C: int) -> Rule:
    if settings.combiner == "vote":
        return Vote()
    if settings.combiner != "nearest":
        return Weighted(file.array("G", (sites, C, C) if settings.combiner == "stacking" else (sites, C)))
    members, softness = file.array("nearest/members", (None,)).astype(np.int64), float(file.meta["softness"])
    if members.min() < 0 or members.max() >= sites or not softness > 0:
        raise ValueError("its centroids do not fit its modules")
    return Nearest(members, file.array("nearest/centroids", (len(members), d)), softness)


def _optional(value: Any) -> float | None:
    return None if value is None else float(value)
