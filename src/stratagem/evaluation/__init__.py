"""Evaluation of a model on the test set, overall and by slice, and the gate's checks on the result."""
