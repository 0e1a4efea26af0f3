"""Stratified sampling: the largest sample that satisfies a set of rules exactly, weighted to the whole table."""

from stratagem.sampling.in_memory import WEIGHT_COLUMN
from stratagem.sampling.report import Report
from stratagem.sampling.rules import Rule, Segment, build_rules, check_rules, each, list_cell_columns
from stratagem.sampling.sample import Sample, Samples, stratify, stratify_numbered, stratify_per

__all__ = [
    "WEIGHT_COLUMN",
    "Report",
    "Rule",
    "Sample",
    "Samples",
    "Segment",
    "build_rules",
    "check_rules",
    "each",
    "list_cell_columns",
    "stratify",
    "stratify_numbered",
    "stratify_per",
]
