"""The `lightgbm` model family: gradient-boosted trees, trained in one process or by a worker group."""
