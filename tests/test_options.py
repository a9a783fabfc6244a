"""One declaration gives an option its flag, help, estimator parameter and check."""

from dataclasses import dataclass

import click
import pytest
from click.testing import CliRunner
from sklearn.base import BaseEstimator, clone

import ppdm_mpi
from ppdm_mpi.api import RunOptions, Settings
from ppdm_mpi.cli.options import Sectioned, bundle, flags
from ppdm_mpi.estimators.messages import for_python
from ppdm_mpi.estimators.parameters import given_options, with_parameters
from ppdm_mpi.options import Whole, declared, option


@dataclass(frozen=True)
class MoreSettings(Settings):
    most_passes: int = option(3, "Passes over the rows", Whole(), "N", section="Effort")


def test_a_new_option_needs_only_its_declaration():
    @click.command(cls=Sectioned)
    @bundle("settings", MoreSettings, flags(MoreSettings))
    def command(settings):
        click.echo(settings.most_passes)

    @with_parameters(MoreSettings)
    class Estimator(BaseEstimator):
        pass

    def output(*words):
        return CliRunner().invoke(command, words).output

    assert (output(), output("--most-passes", "7")) == ("3\n", "7\n")
    assert "0 is not a whole number from 1 up" in output("--most-passes", "0")
    assert "Effort:\n  --most-passes N  Passes over the rows (default: 3)." in output("--help")
    assert MoreSettings(**given_options(clone(Estimator(most_passes=7)), MoreSettings)).most_passes == 7
    with pytest.raises(ppdm_mpi.InputError, match="most_passes must be a whole number from 1 up, not 0"):
        MoreSettings(most_passes=0)
    assert (
        for_python("raise --most-passes 9, not '--most-passes'") == "raise most_passes=9, not '--most-passes'"
    )


def test_the_committee_has_a_parameter_for_each_of_its_flags():
    options = [*declared(Settings).values(), *declared(RunOptions).values()]
    wanted = {o.parameter_name for o in options if not o.only_for or "committee" in o.only_for} - {None}
    assert {"sigma", "policy", "random_state"} <= wanted <= ppdm_mpi.CommitteeClassifier().get_params().keys()
    assert "combiner" not in ppdm_mpi.PooledRidgeClassifier().get_params()


def test_the_help_of_train_has_sections_and_an_example(ppdm):
    text = ppdm("train", "--help").stdout
    assert all(f"\n{title}:\n" in text for title in ("Model", "Committee", "Privacy and sums", "Running"))
    assert "mpiexec -n 3 ppdm train" in text
