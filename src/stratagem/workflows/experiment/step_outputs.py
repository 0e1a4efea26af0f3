"""Maps each step to the type of its output, so that a stored step can be parsed. Imports nothing heavy."""

from stratagem.catalog.steps import StepOutput, StepRecord
from stratagem.workflows.experiment.data_outputs import FeaturesOutput, LabelsOutput, StratifyOutput
from stratagem.workflows.experiment.model_outputs import (
    EvaluateOutput,
    RegisterOutput,
    TrainOutput,
    TuneOutput,
)

OUTPUT_TYPES: dict[str, type[StepOutput]] = {
    output_type.step: output_type
    for output_type in (
        LabelsOutput,
        StratifyOutput,
        FeaturesOutput,
        TuneOutput,
        TrainOutput,
        EvaluateOutput,
        RegisterOutput,
    )
}


def list_step_directories(record: StepRecord) -> set[str]:
    """Return the directories of the store that a step's output refers to, except MLflow's logged model."""
    return record.parse_output(OUTPUT_TYPES[record.step]).list_directories()
