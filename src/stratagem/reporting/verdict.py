"""Summarizes a run's result in sentences."""

from collections.abc import Iterator
from typing import Literal

from stratagem.evaluation.results import Estimate
from stratagem.reporting.contents import RunResult
from stratagem.reporting.numbers import format_count, format_metric_name

type GainOutcome = Literal["better", "worse", "unclear", "same", "unknown"]

# The start of each outcome's sentence, and the conjunction that joins two reference models in it.
_OUTCOME_PHRASES: dict[GainOutcome, tuple[str, str]] = {
    "better": ("It is clearly better than", "and"),
    "worse": ("It is clearly worse than", "and"),
    "unclear": ("It is not clearly better or worse than", "or"),
    "same": ("It scores the same as", "and"),
    "unknown": ("The test set is too small to tell it from", "or"),
}


def classify_gain(gain: Estimate) -> GainOutcome:
    """Classify `gain` by its interval. It is better or worse only if the interval excludes zero."""
    if gain.low is None or gain.high is None:
        return "unknown"
    if gain.low == gain.high == 0:
        return "same"
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "unclear"


def format_headline(result: RunResult) -> str:
    """Return one sentence on the outcome of the gate and of registration."""
    if result.rebuilt:
        return f"This replay built version {result.rebuilt} again, and registered nothing."
    if not result.passed:
        return "The model did not pass the gate, and is not registered."
    if result.alias is None:
        return f"The model passed the gate, and is version {result.version}, with no alias."
    return f"The model passed the gate, and version {result.version} became the {result.alias}."


def iter_findings(result: RunResult) -> Iterator[str]:
    """Yield sentences on the model's score and its comparison with each reference model, without user text."""
    overall, metric = result.evaluation.overall, result.metric
    test_set_phrase = f"On {format_count(overall.rows, 'test example')}"
    test_set_phrase += f" of {format_count(overall.users, 'user')}" * (overall.users != overall.rows)
    model_score, baseline_score = overall.metrics[metric], overall.rivals["baseline"].metrics[metric]
    # Format the baseline's score with the same precision as the model's.
    baseline_text, _ = model_score.model_copy(update={"value": baseline_score.value}).format_parts()
    baseline_phrase = f", against {baseline_text} for the baseline, a constant guess" * (
        model_score.value is not None
    )
    yield f"{test_set_phrase}, its {format_metric_name(metric)} is {model_score.format_parts()[0]}{baseline_phrase}."
    champion_name, references_by_outcome = (
        f"the champion (version {result.champion})",
        dict[GainOutcome, list[str]](),
    )
    if control := overall.rivals.get("control"):
        references_by_outcome[classify_gain(control.gains[metric])] = ["the same model on a random sample"]
    if champion_evaluation := result.against_champion:
        references_by_outcome.setdefault(
            classify_gain(champion_evaluation.overall.rivals["champion"].gains[metric]), []
        ).append(champion_name)
    for outcome, names in references_by_outcome.items():
        opening, conjunction = _OUTCOME_PHRASES[outcome]
        yield f"{opening} {f' {conjunction} '.join(names)}."
    if result.champion and not champion_evaluation:
        yield f"It cannot be compared with {champion_name}."
