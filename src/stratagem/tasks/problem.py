"""`Problem`: the task, metric and settings that tuning, training and evaluation share."""

from dataclasses import dataclass

from stratagem.tasks.base import Objective, Task
from stratagem.tasks.metrics import Metric


@dataclass(frozen=True)
class Problem:
    """A task together with the metric to optimise."""

    task: Task
    metric: Metric
    seed: int = 0
    thread_count: int = 1
    """The most threads that one fit may use."""

    @property
    def objective(self) -> Objective:
        """The loss that training minimises."""
        return self.task.get_objective(self.metric)
