"""Computes measures at any user and time. Attributes, labels and features all use this one kernel."""
