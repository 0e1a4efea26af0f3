"""The keys of the MLflow system tags that Stratagem sets. They are stored data, and MLflow's UI reads them."""

DESCRIPTION_TAG = "mlflow.note.content"
PARENT_RUN_TAG = "mlflow.parentRunId"
SOURCE_NAME_TAG = "mlflow.source.name"
LOGGED_ARTIFACTS_TAG = "mlflow.loggedArtifacts"
MODEL_VERSIONS_TAG = "mlflow.modelVersions"
DATASET_CONTEXT_TAG = "mlflow.data.context"
EXPERIMENT_KIND_TAG = "mlflow.experimentKind"
