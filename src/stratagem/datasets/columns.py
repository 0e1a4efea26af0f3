"""Names of the columns that examples have besides `user`, `time`, `label`, `split` and `sample_weight`."""

TRAIN, TEST = "train", "test"
CONTROL = "control"
"""A third value of `split`: a random sample of the training examples, as large as the stratified one.
It is empty if stratification dropped no example."""

EXAMPLE = "_example"
"""A 64-bit hash of the example. Sorting by `time`, `user` and this gives the same order in every run."""
FIT_WEIGHT = "_fit_weight"
LABEL_KNOWN = "_label_known"
"""The end of the example's horizon, which cross-validation uses for purging. Null in a plain table."""


def get_slice_column_name(index: int) -> str:
    """Return the name of the string column that has each example's value of `slices[index]`."""
    return f"_slice_{index}"
