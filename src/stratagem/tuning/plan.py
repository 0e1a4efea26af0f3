"""Decides a search's next action from its trials: start a trial, wait, or stop. It does no I/O."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from stratagem.errors import InputError
from stratagem.tuning.proposals import ParamProposer
from stratagem.tuning.trial import Trial, find_best_trial, rank_trials

BASE_FAILURE_LIMIT = 10
"""The search fails after this many failed trials, plus five for each finished trial."""

MAX_INTERRUPTIONS = 3
"""Parameters are not retried after this many worker crashes, since they may be the cause."""


class TrialRequest(NamedTuple):
    """A trial to start. The fields are those of `Trial`."""

    place: int
    params: dict[str, Any]
    on_subsample: bool


type NextAction = TrialRequest | Literal["wait", "stop"]


@dataclass(frozen=True)
class SearchPlan:
    """The scheduling policy of a search."""

    proposer: ParamProposer
    row_count: int
    """The number of training rows."""

    @property
    def subsample_fraction(self) -> float | None:
        """The fraction of rows that trials before the finalists use. None if subsampling would save little."""
        spec = self.proposer.spec
        if spec.subsample and self.row_count >= 4 * spec.subsample and spec.trials >= 5:
            return spec.subsample / self.row_count
        return None

    @property
    def finalist_count(self) -> int:
        """The number of best subsample trials that are run again on all rows."""
        return min(max(self.proposer.spec.trials // 20, 1), 5)

    @property
    def lag(self) -> int:
        """A repeatable trial depends only on trials at least this many positions earlier, so this many can
        run at once.
        """
        return max(3, self.proposer.spec.trials // 10)

    def get_next_action(self, trials: Sequence[Trial]) -> NextAction:
        """Return the trial to start, "wait" if that depends on a running trial, or "stop".

        Args:
            trials: All trials of the study, in order of their numbers.

        Raises:
            InputError: Too many trials have failed.
        """
        if not self._has_budget(trials):
            return "stop"
        latest_trials = list({trial.place: trial for trial in trials}.values())
        interruption_counts = Counter(trial.place for trial in trials if trial.interrupted)
        for trial in latest_trials:
            if trial.interrupted and interruption_counts[trial.place] < MAX_INTERRUPTIONS:
                return TrialRequest(trial.place, trial.params, trial.on_subsample)
        if self.proposer.spec.repeatable and _has_running_trial(
            self._get_visible_trials(len(latest_trials), latest_trials)
        ):
            return "wait"
        return self._plan_new_trial(latest_trials)

    def get_pruning_reference(self, trial: Trial, trials: Sequence[Trial]) -> Trial | None:
        """Return the best visible trial on the same rows as `trial`, which is pruned if it scores worse."""
        comparable_trials = [
            other
            for other in self._get_visible_trials(trial.place, trials)
            if other.on_subsample == trial.on_subsample
        ]
        return find_best_trial(comparable_trials, self.proposer.sign)

    def select_best_trial(self, trials: Sequence[Trial]) -> Trial:
        """Return the best complete trial. Raise `InputError` if there is none."""
        if (best := find_best_trial(trials, self.proposer.sign)) is None:
            raise _build_search_failure(trials)
        return best

    def _plan_new_trial(self, latest_trials: Sequence[Trial]) -> NextAction:
        visible_trials = self._get_visible_trials(len(latest_trials), latest_trials)
        known_trials = [
            *visible_trials,
            *(trial.as_started() for trial in latest_trials[len(visible_trials) :]),
        ]
        if self.subsample_fraction is None:
            params = self.proposer.propose_params(known_trials)
            return "stop" if params is None else TrialRequest(len(latest_trials), params, False)
        subsample_trials = [trial for trial in latest_trials if trial.on_subsample]
        finalist_params = [trial.params for trial in latest_trials if not trial.on_subsample]
        remaining_budget = (
            self.proposer.spec.trials
            - self.finalist_count
            - sum(trial.state != "failed" for trial in known_trials)
        )
        if (
            remaining_budget > 0
            and not finalist_params
            and (params := self.proposer.propose_params(known_trials)) is not None
        ):
            return TrialRequest(len(latest_trials), params, True)
        if _has_running_trial(subsample_trials):
            return "wait"
        candidate_params = [
            trial.params
            for trial in rank_trials(subsample_trials, self.proposer.sign)
            if trial.params not in finalist_params
        ]
        # If the space was exhausted early, the remaining budget would make every trial a finalist.
        has_enough_finalists = (
            sum(trial.state != "failed" for trial in known_trials[len(subsample_trials) :])
            >= self.finalist_count
            and remaining_budget > 0
        )
        return (
            "stop"
            if has_enough_finalists or not candidate_params
            else TrialRequest(len(latest_trials), candidate_params[0], False)
        )

    def _get_visible_trials(self, position: int, trials: Sequence[Trial]) -> Sequence[Trial]:
        """Return the trials whose outcomes may influence the trial at `position`."""
        if not self.proposer.spec.repeatable:
            return trials
        return [trial for trial in trials if trial.place <= position - self.lag]

    def _has_budget(self, trials: Sequence[Trial]) -> bool:
        spec = self.proposer.spec
        finished_count = sum(trial.finished for trial in trials)
        running_count = sum(trial.state == "running" for trial in trials)
        if finished_count + running_count >= spec.trials:
            return False
        if finished_count and spec.timeout and time.time() - trials[0].started > spec.timeout:
            return False
        if len(_list_failed_trials(trials)) >= BASE_FAILURE_LIMIT + 5 * finished_count:
            if running_count:
                # Trials fail quickly, so a running one may still succeed. Its worker checks again.
                return False
            raise _build_search_failure(trials)
        return True


def _has_running_trial(trials: Sequence[Trial]) -> bool:
    return any(trial.state == "running" for trial in trials)


def _list_failed_trials(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.state == "failed" and not trial.interrupted]


def _build_search_failure(trials: Sequence[Trial]) -> InputError:
    failed_trials = _list_failed_trials(trials) or trials
    return InputError(
        f"{len(failed_trials)} of {len(trials)} trials failed, so the search stopped. Check `params` and `search`. "
        f"The last had {failed_trials[-1].params}: {failed_trials[-1].cause}",
        key=("model",),
    )
