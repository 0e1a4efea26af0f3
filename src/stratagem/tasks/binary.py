"""Binary classification."""

from collections.abc import Sequence
from typing import Any, Self

from stratagem.errors import InputError, PrivateText
from stratagem.tasks.base import Objective, format_label_values
from stratagem.tasks.classification import ClassificationTask
from stratagem.tasks.metrics import ACCURACY, AUC, AVERAGE_PRECISION, BRIER, LOG_LOSS, Metric, index_by_name


class BinaryTask(ClassificationTask):
    """A label with two values. A prediction is the probability of the greater one, the positive class."""

    name = "binary"
    metrics = index_by_name(LOG_LOSS, AUC, AVERAGE_PRECISION, BRIER, ACCURACY)

    @classmethod
    def from_label_values(cls, values: Sequence[Any]) -> Self:
        if len(values) > 2:
            preview = PrivateText(format_label_values(values))
            raise InputError(
                t"a binary label has two values, not {preview}. Make it a condition.", key=("task",)
            )
        return cls(values)

    @property
    def positive_class(self) -> Any:
        return self.classes[-1]

    def get_objective(self, metric: Metric) -> Objective:
        return Objective.BINARY_LOG_LOSS
