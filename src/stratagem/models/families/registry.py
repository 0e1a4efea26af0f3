"""Creation of the model family that an experiment's `model` block names."""

from collections import Counter
from collections.abc import Sequence
from pkgutil import resolve_name

from stratagem.errors import InputError, IssueCollector
from stratagem.models.families.base import ModelFamily
from stratagem.models.families.composite import CompositeFamily
from stratagem.spec.model import ModelSpec

# Import paths and not classes, because each family's library is slow to import.
_BUILTIN_FAMILIES = {
    "lightgbm": "stratagem.models.families.lightgbm.family:LightGbmFamily",
    "linear": "stratagem.models.families.networks.family:LinearFamily",
    "svm": "stratagem.models.families.networks.family:SvmFamily",
    "mlp": "stratagem.models.families.networks.family:MlpFamily",
}
_ESTIMATOR_FAMILY = "stratagem.models.families.sklearn:SklearnFamily"
"""The family of any other `kind`, which is the import path of a scikit-learn estimator."""


def create_model_family(spec: ModelSpec | Sequence[ModelSpec]) -> ModelFamily:
    """Create the family for one model, or a composite family for a list of models.

    Raises:
        InputError: A model has an invalid `kind`, `params`, `search` or `engine`.
    """
    if not isinstance(spec, ModelSpec):
        return _create_composite_family(spec)
    family: ModelFamily = resolve_name(_BUILTIN_FAMILIES.get(spec.kind, _ESTIMATOR_FAMILY))(spec)
    if family.local_only_reason and spec.engine == "spark":
        raise InputError(
            f"{family.local_only_reason} needs all its rows in one process. Remove it or `engine: spark`. "
            "Spark fits lightgbm, linear, svm and mlp.",
            key=("engine",),
        )
    family.engine = "local" if family.local_only_reason else spec.engine
    return family


def _create_composite_family(specs: Sequence[ModelSpec]) -> CompositeFamily:
    """Name each family after the last component of its `kind`, with a suffix such as `_2` for a repeat."""
    families: dict[str, ModelFamily] = {}
    issues, occurrences = IssueCollector(), Counter[str]()
    for index, spec in enumerate(specs):
        name = spec.kind.rpartition(".")[2]
        occurrences[name] += 1
        unique_name = name if occurrences[name] == 1 else f"{name}_{occurrences[name]}"
        with issues.collect_issues(index):
            families[unique_name] = create_model_family(spec)
    issues.raise_if_any()
    return CompositeFamily(families)
