"""The gate's check on the findings of `leakage_detection`."""

from collections.abc import Collection, Mapping

from stratagem.evaluation.results import GateCheck
from stratagem.features.plan import expand_windows, group_by_dependency_level
from stratagem.spec.experiment import LabelSpec
from stratagem.spec.measure import ROW_AGGS, MeasureSpec
from stratagem.sql.equivalence import is_equivalent_sql
from stratagem.sql.references import get_column_names


def check_leakage(
    findings: Mapping[str, float],
    label: LabelSpec,
    measures: Mapping[str, MeasureSpec],
    allowed_names: Collection[str],
) -> list[GateCheck]:
    """Return a failed check for each finding that is neither allowed nor the label's own history.

    Args:
        findings: The share of the label's variation that each suspect feature explains alone.
        label: The label's definition.
        measures: The definitions of the features that are not `context`.
        allowed_names: The value of `gate.allow_leakage`. A measure's name covers each of its windows.
    """
    if not findings:
        return []
    allowed = {name.lower() for name in allowed_names}
    allowed |= {
        column.name.lower() for column in expand_windows(measures) if column.measure_name.lower() in allowed
    }
    allowed |= _find_label_history_features(label, measures)
    return [
        GateCheck(
            passed=False,
            reason=f"Target leakage: `{name}` alone explains {share:.0%} of the label. Remove the feature or, if it "
            f"is known before the outcome, name it in `gate: {{allow_leakage: [{name}]}}`.",
        )
        for name, share in findings.items()
        if name.lower() not in allowed
    ]


def _find_label_history_features(label: LabelSpec, measures: Mapping[str, MeasureSpec]) -> set[str]:
    """Return the lower-case names of the label's own measures, and of the expressions that read only those."""
    columns = expand_windows(measures)
    names = {column.name.lower() for column in columns if _is_label_history(column.measure, label)}
    for level in group_by_dependency_level([column for column in columns if column.measure.expr]):
        names |= {column.name.lower() for column in level if get_column_names(column.measure.expr) <= names}
    return names


def _is_label_history(measure: MeasureSpec, label: LabelSpec) -> bool:
    """Return whether `measure` aggregates the rows and values that `label` does, over an earlier window."""
    if measure.source != label.source:
        return False
    has_same_rows = is_equivalent_sql(measure.where, label.where)
    if label.value is not None:
        # The columns of a given label are hidden from measures until the horizon has passed.
        read_columns = get_column_names(measure.of) | get_column_names(
            None if has_same_rows else measure.where
        )
        return bool(read_columns) and read_columns <= get_column_names(label.value)
    has_same_aggregate = measure.agg == label.agg or (measure.agg in ROW_AGGS and label.agg in ROW_AGGS)
    return has_same_rows and has_same_aggregate and is_equivalent_sql(measure.of, label.of)
