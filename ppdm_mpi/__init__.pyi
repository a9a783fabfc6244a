from .errors import InputError as InputError
from .errors import PpdmError as PpdmError
from .estimators.blend import BlendClassifier as BlendClassifier
from .estimators.blend import BlendRegressor as BlendRegressor
from .estimators.classifiers import CommitteeClassifier as CommitteeClassifier
from .estimators.classifiers import PooledRidgeClassifier as PooledRidgeClassifier
from .estimators.dictionary import CollaborativeDictionary as CollaborativeDictionary
from .estimators.linear import LinearClassifier as LinearClassifier
from .estimators.linear import LinearRegressor as LinearRegressor
from .estimators.loading import load as load
from .estimators.messages import PpdmWarning as PpdmWarning
from .estimators.regressors import CommitteeRegressor as CommitteeRegressor
from .estimators.regressors import PooledRidgeRegressor as PooledRidgeRegressor
from .estimators.sums import masked_sum as masked_sum
from .estimators.survival import CoxRegressor as CoxRegressor
from .estimators.survival import CoxTreesRegressor as CoxTreesRegressor
from .estimators.trees import TreesClassifier as TreesClassifier
from .estimators.trees import TreesRegressor as TreesRegressor

__version__: str
