"""The `linear`, `svm` and `mlp` model families, which share one learner."""
