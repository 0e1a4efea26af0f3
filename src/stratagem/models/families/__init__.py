"""The model families that `model.kind` can name.

To add one, subclass `base.ModelFamily` in a new module here, list the class in `registry`, and add its name to
`spec.model.BUILTIN_MODEL_KINDS`. Its `fit` returns a predictor, whose class belongs in `models.runtime`.
"""
