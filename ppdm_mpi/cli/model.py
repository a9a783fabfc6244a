from ppdm_mpi.cli.evaluate import evaluate
from ppdm_mpi.cli.inspect import inspect
from ppdm_mpi.cli.predict import predict

__all__ = ["evaluate", "inspect", "predict"]
