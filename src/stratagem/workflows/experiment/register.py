"""The `register` step: applies the gate, registers a model that passes it, and writes the report."""

from contextlib import suppress

from stratagem.catalog.scores import ModelAlias
from stratagem.errors import InputError
from stratagem.evaluation import gate
from stratagem.evaluation.leakage import check_leakage
from stratagem.evaluation.results import GateCheck
from stratagem.spec.equivalence import is_equivalent
from stratagem.tracking.lineage import compute_table_digest
from stratagem.tracking.links import REPORT_ARTIFACT
from stratagem.tracking.registry import RegisteredVersion
from stratagem.workflows.experiment.champion import compare_with_champion, find_champion
from stratagem.workflows.experiment.data_outputs import FeaturesOutput
from stratagem.workflows.experiment.model_outputs import (
    ChampionComparison,
    EvaluateOutput,
    RegisterOutput,
    TrainOutput,
)
from stratagem.workflows.experiment.portability import find_portability_problem
from stratagem.workflows.experiment.recording import get_logged_model, set_run_description
from stratagem.workflows.experiment.report import build_run_result, write_report
from stratagem.workflows.experiment.run import Run, Step
from stratagem.workflows.experiment.versions import is_loadable, is_outdated
from stratagem.workflows.source_changes import find_scoring_conflict


def register_model(run: Run) -> RegisterOutput:
    """Run the gate's checks. Register the model if it passes, unless it only reproduces an existing version."""
    tracker = run.workspace.tracker
    evaluate_output, spec = run.get_output(EvaluateOutput), run.experiment.gate
    metric = spec.metric or evaluate_output.metric
    checks = _check_model(run, evaluate_output, metric)
    # Without the lock, two first runs could both become champion.
    with tracker.registry.lock_aliases(run.name):
        champion, comparison = find_champion(run), evaluate_output.champion
        if champion and spec.champion:
            if comparison is None or comparison.version != champion.number:
                comparison = compare_with_champion(run, champion)
            checks += _check_against_champion(run, comparison, metric)
        rebuilt_number = _find_rebuilt_version(run)
        replaced_version = _find_unloadable_version(run, rebuilt_number) if rebuilt_number else None
        if replaced_version or not rebuilt_number:
            checks += _check_usable(run)
        logged_model = get_logged_model(run)
        register_output = RegisterOutput(
            model_uri=logged_model.artifact_location,
            checks=checks or [GateCheck(passed=True, reason="The gate has nothing to check.")],
            name=tracker.get_qualified_name(run.name),
            rebuilt=None if replaced_version else rebuilt_number,
            champion=None if comparison is evaluate_output.champion else comparison,
        )
        if register_output.rebuilt or not register_output.passed:
            return register_output
        tags = {
            "fingerprint": run.pin.fingerprint,
            "dataset": compute_table_digest(run.get_output(FeaturesOutput).dataset),
        }
        version_number, alias = tracker.registry.register_version(
            run.name, logged_model, tags, _choose_alias(run, champion, replaced_version)
        )
        return register_output.model_copy(update={"version": version_number, "alias": alias})


def _check_model(run: Run, evaluate_output: EvaluateOutput, metric: str) -> list[GateCheck]:
    """Return the checks that do not depend on the champion."""
    spec, checks = run.experiment.gate, []
    if spec.baseline:
        checks.append(gate.check_against_baseline(evaluate_output.evaluation, metric))
    elif (spec.champion or spec.min or spec.max) and (
        size_check := gate.check_test_size(evaluate_output.evaluation)
    ):
        checks.append(size_check)
    checks += gate.check_metric_bounds(evaluate_output.evaluation, spec)
    if spec.leakage:
        if evaluate_output.leakage is None:
            raise InputError(f"An earlier release evaluated run {run.id}. Run its `evaluate` step again.")
        measures = run.get_output(TrainOutput).provenance.measures
        checks += check_leakage(evaluate_output.leakage, run.experiment.label, measures, spec.allow_leakage)
    return checks


def _check_usable(run: Run) -> list[GateCheck]:
    """Return a failed check if `score` would reject the model. No setting of the gate skips this."""
    provenance = run.get_output(TrainOutput).provenance
    if change := find_scoring_conflict(
        run.project, run.workspace.project.spec, provenance.label, provenance.measures
    ):
        reason = f"The model cannot be scored, because {change} since this run's pin. Start a new run."
    elif problem := find_portability_problem(run):
        reason = f"A new process cannot score the model. {problem}"
    else:
        return []
    return [GateCheck(passed=False, reason=reason)]


def _check_against_champion(run: Run, comparison: ChampionComparison, metric: str) -> list[GateCheck]:
    if comparison.evaluation is None:
        return [
            GateCheck(
                passed=True,
                skipped=True,
                reason=f"The champion is not comparable. {comparison.not_comparable}",
            )
        ]
    overall, *slice_checks = gate.check_against_champion(comparison.evaluation, metric, run.experiment.gate)
    if not overall.passed:
        remedy = (
            f"If the champion itself is wrong, as after a leak, remove it with `stratagem demote {run.name}`."
        )
        overall = overall.model_copy(update={"reason": f"{overall.reason} {remedy}"})
    return [overall, *slice_checks]


def _choose_alias(
    run: Run, champion: RegisteredVersion | None, replaced_version: RegisteredVersion | None
) -> ModelAlias | None:
    """Return the alias for the run's new version.

    A replay takes the alias of `replaced_version`, if that has one. Any other run becomes the challenger, or the
    champion if there is none or it is outdated and so cannot score.
    """
    if replaced_version:
        versions = run.workspace.tracker.registry.get_aliases(run.name)
        aliases: tuple[ModelAlias, ...] = ("champion", "challenger")
        return next((alias for alias in aliases if versions.get(alias) == replaced_version), None)
    return "champion" if champion is None or is_outdated(run.workspace, champion) else "challenger"


def _find_rebuilt_version(run: Run) -> str | None:
    """Return the number of the version that `run` reproduces, if it is a replay with an equivalent experiment.

    Such a duplicate must not replace the challenger, whose A/B test may be running.
    """
    if run.pin.replay_of:
        original_run = Run.open(run.workspace, run.pin.replay_of)
        if is_equivalent(original_run.experiment, run.experiment):
            with suppress(InputError):
                register_output = original_run.get_output(RegisterOutput)
                return register_output.version or register_output.rebuilt
    return None


def _find_unloadable_version(run: Run, number: str) -> RegisteredVersion | None:
    """Return version `number` if it still exists and this process cannot load it."""
    try:
        version = run.workspace.tracker.registry.get_version(run.name, number)
    except InputError:
        return None
    return None if is_loadable(run.workspace, version) else version


def record_registration(run: Run, register_output: RegisterOutput) -> None:
    tracker = run.workspace.tracker
    reasons = "\n".join(check.reason for check in register_output.checks)
    tags = {"gate": "passed" if register_output.passed else "failed", "gate_reasons": reasons}
    tracker.set_tags(run.id, tags | {"model_uri": register_output.model_uri})
    tracker.log_file(run.id, "gate.json", register_output)
    tracker.log_file(run.id, REPORT_ARTIFACT, write_report(run, register_output))
    description = set_run_description(run, result=build_run_result(run, register_output))
    if register_output.version:
        tracker.registry.set_version_description(run.name, register_output.version, description)


STEP = Step(RegisterOutput, register_model, record_registration)
