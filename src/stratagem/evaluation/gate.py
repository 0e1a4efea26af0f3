"""The gate's checks: a model must beat the baseline, meet its bounds and not be clearly worse than the champion."""

from scipy.special import stdtrit

from stratagem.evaluation.resampling import MIN_BOOTSTRAP_USERS
from stratagem.evaluation.results import Estimate, Evaluation, GateCheck, Slice, format_number
from stratagem.spec.gate import GateSpec

SIGNIFICANCE_LEVEL = 0.025
"""How often a model as good as the champion fails the overall check, and how often it fails any slice's check."""
MIN_CLASS_EXAMPLES = 10
_MAX_LISTED_SLICES = 10
_SMALL_TEST_SET_REMEDY = "Enlarge the test set with `split.test`, or add data."


def check_test_size(evaluation: Evaluation) -> GateCheck | None:
    """Return a failed check if the test set is too small to evaluate a model, and otherwise None."""
    if shortage := _describe_shortage(evaluation.overall):
        return GateCheck(
            passed=False, reason=f"The test set is too small: it has {shortage}. {_SMALL_TEST_SET_REMEDY}"
        )
    return None


def check_against_baseline(evaluation: Evaluation, metric: str) -> GateCheck:
    """Check that the whole confidence interval of the gain in `metric` over the baseline is positive.

    By the point estimate alone, a model that has learned nothing would often pass by chance.
    """
    if failed_check := check_test_size(evaluation):
        return failed_check
    gains = evaluation.overall.rivals["baseline"].gains
    gain = gains[metric]
    passed = gain.low is not None and gain.low > 0
    detail = f" It has no interval. {_SMALL_TEST_SET_REMEDY}" if gain.low is None else ""
    if passed and metric == "average_precision":
        # A random ranking's average precision is biased above a constant's, and its AUC is not.
        auc_gain = gains["auc"]
        if not (passed := auc_gain.low is not None and auc_gain.low > 0):
            detail = f" That may be chance, because the gain in auc is {auc_gain}."
    verdict = "Better than" if passed else "Not shown to be better than"
    return GateCheck(passed=passed, reason=f"{verdict} the baseline: the gain in {metric} is {gain}.{detail}")


def check_metric_bounds(evaluation: Evaluation, spec: GateSpec) -> list[GateCheck]:
    """Compare the overall point estimates with `spec.min` and `spec.max`. An undefined metric fails."""
    checks = []
    for relation, sign, bounds in (("at least", 1, spec.min), ("at most", -1, spec.max)):
        for metric, bound in bounds.items():
            estimate = evaluation.overall.metrics[metric]
            passed = estimate.value is not None and sign * estimate.value >= sign * bound
            # Rounded to the digits that its interval supports, a value that just fails could equal the bound.
            value_text, (_, interval_text) = format_number(estimate.value), estimate.format_parts()
            actual = f"{value_text} ({interval_text})" if interval_text else value_text
            checks.append(
                GateCheck(
                    passed=passed, reason=f"The {metric} must be {relation} {bound:g}, and is {actual}."
                )
            )
    return checks


def check_against_champion(evaluation: Evaluation, metric: str, spec: GateSpec) -> list[GateCheck]:
    """Check that the model is not significantly worse than the champion in `metric`, by over `spec.tolerance`.

    Returns:
        The overall check and, if `spec.slices` is set, the checks of the slices.
    """
    comparison = "worse than the champion" + (f" by more than {spec.tolerance:g}" if spec.tolerance else "")

    def get_gain(data_slice: Slice) -> Estimate:
        return data_slice.rivals["champion"].gains[metric]

    def build_check(data_slice: Slice, scope: str, passed: bool) -> GateCheck:
        verdict = "Not clearly" if passed else "Clearly"
        reason = f"{verdict} {comparison} {scope}: the gain in {metric} is {get_gain(data_slice)}."
        return GateCheck(passed=passed, reason=reason)

    def is_significantly_worse(data_slice: Slice, comparison_count: int) -> bool:
        """Run a one-sided t-test with the Bonferroni correction."""
        gain = get_gain(data_slice)
        if gain.value is None or gain.error is None:
            return False
        margin = stdtrit(data_slice.users - 1, 1 - SIGNIFICANCE_LEVEL / comparison_count) * gain.error
        return bool(gain.value + margin < -spec.tolerance)

    overall = evaluation.overall
    overall_gain, shortage = get_gain(overall), _describe_shortage(overall)
    if shortage or overall_gain.high is None:
        cause = f"have {shortage}" if shortage else "give it no interval"
        reason = (
            f"Not shown to match the champion: the gain in {metric} is {overall_gain}, and the test examples that "
            f"the champion never trained on {cause}. {_SMALL_TEST_SET_REMEDY} "
            "To skip this check, set `gate.champion: false`."
        )
        checks = [GateCheck(passed=False, reason=reason)]
    else:
        checks = [build_check(overall, "overall", overall_gain.high >= -spec.tolerance)]
    slices = evaluation.slices if spec.slices else []
    testable = [data_slice for data_slice in slices if get_gain(data_slice).error is not None]
    if failed := [data_slice for data_slice in testable if is_significantly_worse(data_slice, len(testable))]:
        checks += [build_check(data_slice, f"in `{data_slice.name}`", False) for data_slice in failed]
    elif testable:
        scope = "any slice" if len(testable) == len(slices) else "any slice that was checked"
        reason = f"Not clearly {comparison} in {scope}; {len(testable)} of {len(slices)} have enough users to tell."
        checks.append(GateCheck(passed=True, reason=reason))
    if skipped_names := [
        f"`{data_slice.name}`" for data_slice in slices if get_gain(data_slice).error is None
    ]:
        name_list = ", ".join(skipped_names[:_MAX_LISTED_SLICES])
        if len(skipped_names) > _MAX_LISTED_SLICES:
            name_list += f" and {len(skipped_names) - _MAX_LISTED_SLICES:,} more"
        reason = f"Slices not checked against the champion, because their gain has no interval: {name_list}."
        checks.append(GateCheck(passed=True, skipped=True, reason=reason))
    return checks


def _describe_shortage(data_slice: Slice) -> str | None:
    """Describe the users or examples that `data_slice` lacks for the gate, or return None if it has enough."""
    shortages = []
    if data_slice.users < MIN_BOOTSTRAP_USERS:
        shortages.append(f"{data_slice.users} of the {MIN_BOOTSTRAP_USERS} test users that the gate needs")
    if (positive_count := data_slice.positives) is not None:
        for name, count in (("positive", positive_count), ("negative", data_slice.rows - positive_count)):
            if count < MIN_CLASS_EXAMPLES:
                shortages.append(f"{count} of the {MIN_CLASS_EXAMPLES} {name} examples that the gate needs")
    elif "one class" in data_slice.notes:
        shortages.append("one class")
    return "only " + ", and ".join(shortages) if shortages else None
