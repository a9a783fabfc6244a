from ppdm_mpi.errors import InputError as InputError
from ppdm_mpi.errors import PpdmError as PpdmError
from ppdm_mpi.estimators.classifiers import CommitteeClassifier as CommitteeClassifier
from ppdm_mpi.estimators.classifiers import PooledRidgeClassifier as PooledRidgeClassifier
from ppdm_mpi.estimators.dictionary import CollaborativeDictionary as CollaborativeDictionary
from ppdm_mpi.estimators.loading import load as load
from ppdm_mpi.estimators.messages import PpdmWarning as PpdmWarning
from ppdm_mpi.estimators.regressors import CommitteeRegressor as CommitteeRegressor
from ppdm_mpi.estimators.regressors import PooledRidgeRegressor as PooledRidgeRegressor
from ppdm_mpi.estimators.sums import masked_sum as masked_sum

__version__: str
