"""Builds a data set from cohort members and labels: examples, splits, weights and features."""
