"""Compares Stratagem's learners with Spark ML's."""

import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml.classification import LinearSVC, LogisticRegression, MultilayerPerceptronClassifier
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.sql import functions as F

from benchmarks.harness import measure_seconds, print_result, requires_data
from benchmarks.tuning_data import write_project
from stratagem.datasets.columns import EXAMPLE, FIT_WEIGHT, LABEL_KNOWN, TRAIN
from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.encoding import EncodedDataset
from stratagem.models.families.registry import create_model_family
from stratagem.models.fitting import fit_model
from stratagem.models.runtime import Model
from stratagem.models.scaling import fit_scaling
from stratagem.spec.model import ModelSpec
from stratagem.tasks.metrics import ScoredRows
from stratagem.workflows.experiment import runner
from stratagem.workflows.experiment.data_outputs import FeaturesOutput
from stratagem.workflows.experiment.engines import choose_engine, open_training_engine
from stratagem.workflows.experiment.learning import build_problem
from stratagem.workflows.experiment.model_outputs import EngineName
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.experiment.training_engine import TrainingEngine
from stratagem.workspace import Workspace
from tests.workflows.experiment.prepared import prepare_run

HIDDEN_LAYER_SIZES = [100, 70, 50, 20]
ROW_COUNT = 5_000_000


def _fit_from_table(run: Run, engine: EngineName, kind: str, **params: Any) -> Model:
    """Fit a model from the run's table, including the shuffle into shards, the transform and the calibration."""
    run.workspace.store.delete_directory(f"scratch/{run.id}")
    with open_training_engine(engine, run, TRAIN) as reader:
        return fit_model(
            create_model_family(ModelSpec(kind=kind, params=params)),
            build_problem(run),
            reader.load_examples(),
            {},
        )


@requires_data
def benchmark_mlp() -> None:
    """The time to reach the training loss of Spark's MLP, given up to 50 iterations, on Adult."""
    with TemporaryDirectory() as directory:
        run = runner.start_run(write_project("adult", Path(directory, "adult")), "income_mlp")
        for step in ("labels", "stratify", "features"):
            runner.run_step(run, step)
        train = TrainingEngine(run, TRAIN).load_examples().single_partition
        encoded, metric = (
            EncodedDataset.encode_for_training(PartitionedDataset.from_partitions(train)),
            build_problem(run).metric,
        )
        inputs = fit_scaling(encoded)(encoded.partitions.single_partition.matrix)
        rows = run.workspace.require_spark("it is the baseline").session.createDataFrame(
            pd.DataFrame({"inputs": list(inputs), "label": train.label})
        )
        rows = (
            rows.select(array_to_vector("inputs").alias("features"), "label")
            .repartition(os.cpu_count())
            .cache()
        )
        # With no tolerance it continues until it makes no progress.
        classifier = MultilayerPerceptronClassifier(
            layers=[inputs.shape[1], *HIDDEN_LAYER_SIZES, 2], seed=0, tol=0
        )
        classifier.setMaxIter(3).fit(rows)
        spark_seconds, spark_model = measure_seconds(partial(classifier.setMaxIter(50).fit, rows))
        label_probability = vector_to_array("probability")[F.col("label").cast("int")]
        (target_loss,) = spark_model.transform(rows).agg(F.avg(-F.log(label_probability))).head()
        print_result(
            "Spark's, on inputs already scaled and cached",
            spark_seconds,
            note=f"loss {target_loss:.4f} in {spark_model.summary().totalIterations} iterations",
        )

        def compute_loss(model: Model) -> float:
            return metric.compute(
                PartitionedDataset.from_partitions(
                    ScoredRows(train.label, model.estimate(train.features), train.sample_weight)
                )
            )

        for activation in ("relu", "sigmoid"):
            fit = partial(
                _fit_from_table, run, kind="mlp", hidden=HIDDEN_LAYER_SIZES, activation=activation, l2=0
            )
            iteration_count = next(
                iterations
                for iterations in range(5, 300, 5)
                if compute_loss(fit("local", iterations=iterations)) <= target_loss
            )
            fit("spark", iterations=1)
            for engine in ("local", "spark"):
                stratagem_seconds, model = measure_seconds(partial(fit, engine, iterations=iteration_count))
                speedup = spark_seconds / stratagem_seconds
                title = f"ours, {activation}, {engine}{' (auto)' * (engine == choose_engine(run))}"
                print_result(
                    title,
                    stratagem_seconds,
                    note=f"loss {compute_loss(model):.4f} in {iteration_count} iterations, {speedup:.1f}x sooner",
                )


def benchmark_linear() -> None:
    """Logistic regression and an SVM on 5M rows of 20 correlated features, each from the same Parquet table."""
    rng, names = np.random.default_rng(0), [f"x{index}" for index in range(20)]
    inputs = rng.normal(size=(ROW_COUNT, 20)) + rng.normal(size=(ROW_COUNT, 1))
    label = inputs @ rng.normal(scale=0.3, size=20) > rng.logistic(size=ROW_COUNT)
    null_times = pd.Series(pd.NaT, range(ROW_COUNT), "datetime64[us, UTC]")
    builtin_columns = {
        "user": np.arange(ROW_COUNT).astype(str),
        "time": null_times,
        LABEL_KNOWN: null_times,
        "label": label,
        "split": TRAIN,
    }
    builtin_columns |= {"sample_weight": 1.0, FIT_WEIGHT: 1.0, EXAMPLE: rng.permutation(ROW_COUNT)}
    table = pd.DataFrame(inputs, columns=names).assign(**builtin_columns)
    with TemporaryDirectory() as directory:
        Path(directory, "experiments").mkdir()
        Path(directory, "stratagem.yaml").write_text("name: linear\nsources: {rows: {path: rows.csv}}")
        warmup_run, run = (
            prepare_run(Workspace(directory), rows, features=names) for rows in (table[:50_000], table)
        )
        for kind, estimator_class in (("linear", LogisticRegression), ("svm", LinearSVC)):

            def fit_spark_model(run: Run, estimator_class: Any = estimator_class) -> Any:
                rows = run.workspace.read_table(run.get_output(FeaturesOutput).table).withColumn(
                    "label", F.col("label").cast("int")
                )
                return estimator_class(regParam=1e-4).fit(
                    VectorAssembler(inputCols=names, outputCol="features").transform(rows)
                )

            fit_spark_model(warmup_run), _fit_from_table(warmup_run, "spark", kind)
            stratagem_seconds, model = measure_seconds(partial(_fit_from_table, run, "spark", kind, l2=1e-4))
            print_result(
                f"ours, {kind}",
                stratagem_seconds,
                note=f"accuracy {np.mean((model.estimate(table) > 0.5) == label):.4f}",
            )
            spark_seconds, spark_model = measure_seconds(partial(fit_spark_model, run))
            accuracy = np.mean(
                (inputs @ spark_model.coefficients.toArray() + spark_model.intercept > 0) == label
            )
            print_result(
                f"Spark's {estimator_class.__name__}",
                spark_seconds,
                stratagem_seconds,
                f"accuracy {accuracy:.4f}",
            )


CASES = [benchmark_mlp, benchmark_linear]
