"""The `model` block: its validation, estimators by import path, and a search over several families."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from stratagem.engine.partitions import PartitionedDataset
from stratagem.errors import InputError
from stratagem.models.families.registry import create_model_family
from stratagem.models.fitting import fit_model
from stratagem.models.runtime import Model
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.tune import TuneSpec
from stratagem.spec.validation import validate_spec
from stratagem.tuning.proposals import ParamProposer
from stratagem.tuning.trial import Trial
from tests.models.tables import make_examples, make_learnable_examples, make_problem


def parse_model_family(block):
    spec = validate_spec(ExperimentSpec, {"label": {"source": "rows", "value": "x"}, "model": block})
    # A run reads its definitions back from its pin.
    pinned = ExperimentSpec.model_validate_json(spec.model_dump_json(exclude_unset=True, warnings="error"))
    return create_model_family(pinned.model)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("lineal", "model: no model `lineal`. Did you mean `linear`?"),
        ([], "model: the list is empty"),
        (["linear", {"kind": "svm", "parms": {}}], "model[1].parms: no key `parms`"),
        (["linear", {"kind": "svm", "params": {"l2": -1}}], "[1].params.l2: the value must be greater"),
        ({"kind": "mlp", "params": {"hiden": [4]}}, "params.hiden: no key `hiden`. Did you mean `hidden`?"),
        ({"kind": "mlp", "search": {"activation": ["relu", "tan"]}}, "search.activation: no choice `tan`"),
        ({"kind": "mlp", "search": {"hidden": [[4], [4, 0]]}}, "search.hidden: the value must be greater"),
        ("sklern.svm.SVC", "cannot import `sklern.svm`"),
        ("sklearn.svm.SVCC", "no estimator `SVCC`. Did you mean `SVC`?"),
        ("pathlib.Path", "`pathlib.Path` is not a scikit-learn estimator"),
        ({"kind": "sklearn.svm.SVC", "params": {"kernal": "rbf"}}, "Did you mean `kernel`?"),
    ],
)
def test_invalid_model_block_gives_one_issue_with_its_key(block, message):
    with pytest.raises(InputError) as raised:
        parse_model_family(block)
    (issue,) = raised.value.mistakes
    assert message in str(issue)


def test_mlp_has_the_hidden_layers_of_the_trial():
    family = parse_model_family(
        {"kind": "mlp", "params": {"iterations": 2}, "search": {"hidden": [[7, 5], 3]}}
    )
    models = [
        fit_model(
            family,
            make_problem(),
            PartitionedDataset.from_partitions(make_learnable_examples(50)),
            {"hidden": hidden},
        )
        for hidden in family.space["hidden"]
    ]
    assert [[len(biases) for _, biases in model.predictor.layers] for model in models] == [[7, 5, 1], [3, 1]]


def test_linear_model_fits_a_line_at_any_scale_and_extrapolates():
    amount = np.random.default_rng(0).lognormal(10, 2, 500)
    train = make_examples(3e6 * amount + 1e12, pd.DataFrame({"amount": amount}))
    model = fit_model(
        parse_model_family("linear"),
        make_problem("regression"),
        PartitionedDataset.from_partitions(train),
        {"l2": 0},
    )
    out_of_range = pd.DataFrame({"amount": [0, 10 * amount.max()]})
    assert_allclose(model.estimate(out_of_range), 3e6 * out_of_range["amount"] + 1e12, rtol=1e-3)


def test_estimator_without_sample_weight_is_fitted_on_a_weighted_resample():
    label = np.tile([0, 1], 500)
    weight = np.where(label, 0.2, 1.8)
    train = make_examples(
        label, pd.DataFrame({"same": np.ones(1000)}), sample_weight=weight, fit_weight=weight
    )
    family = parse_model_family(
        {"kind": "sklearn.neighbors.KNeighborsRegressor", "params": {"n_neighbors": 1000}}
    )
    model = fit_model(family, make_problem("regression"), PartitionedDataset.from_partitions(train), {})
    assert model.estimate(train.features[:1]) == pytest.approx(0.1, abs=0.02)


def test_regressor_is_rejected_for_classification():
    with pytest.raises(InputError, match="is not a classifier"):
        fit_model(
            parse_model_family("sklearn.linear_model.Ridge"),
            make_problem(),
            PartitionedDataset.from_partitions(make_learnable_examples(50)),
            {},
        )


def test_user_defined_estimator_loads_without_its_module(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text("from sklearn.linear_model import Ridge\nclass Mine(Ridge): pass")
    train = make_learnable_examples(100, "regression")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        model_json = fit_model(
            parse_model_family("my_models.Mine"),
            make_problem("regression"),
            PartitionedDataset.from_partitions(train),
            {},
        ).to_json()
    estimator_class = sys.modules.pop("my_models").Mine
    with pytest.raises(pickle.PicklingError):
        pickle.dumps(estimator_class)
    assert np.corrcoef(Model.from_json(model_json).estimate(train.features), train.label)[0, 1] > 0.7


@pytest.mark.parametrize("sampler", ["tpe", "metropolis", "random", "grid"])
def test_composite_trial_has_only_the_parameters_of_its_family(sampler):
    family = parse_model_family(["linear", {"kind": "mlp", "params": {"l2": 0}}, "sklearn.svm.SVC", "linear"])
    proposer, trials = ParamProposer(TuneSpec(sampler=sampler), family.space, family.initial_points, -1), []
    while len(trials) < 25 and (params := proposer.propose_params(trials)):
        result_fields = {"state": "complete", "value": len(str(params))}
        trials.append(Trial(number=len(trials), worker=0, started=0, params=params, **result_fields))
    assert {tuple(trial.params) for trial in trials} == {
        ("kind", "linear.l2"),
        ("kind", "mlp.hidden", "mlp.activation"),
        ("kind",),
        ("kind", "linear_2.l2"),
    }
    assert [trial.params for trial in trials].count({"kind": "SVC"}) == 1
    assert "kind" in proposer.compute_importances(trials)


def test_composite_grid_uses_the_whole_trial_budget():
    family, trials = parse_model_family(["linear", "svm"]), []
    proposer = ParamProposer(TuneSpec(sampler="grid", trials=30), family.space, family.initial_points, -1)
    while params := proposer.propose_params(trials):
        trials.append(Trial(number=len(trials), worker=0, started=0, params=params))
    assert sorted(trial.params["kind"] for trial in trials) == ["linear"] * 15 + ["svm"] * 15
