"""scikit-learn estimators over the engine that the commands use. They run on one process, and need no MPI."""

from elmmpi.base.errors import needing_extra

with needing_extra("sklearn", ImportError):
    from elmmpi.estimators.classifier import ELMClassifier
    from elmmpi.estimators.regressor import ELMRegressor

__all__ = ["ELMClassifier", "ELMRegressor"]
