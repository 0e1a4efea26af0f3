"""Renders a run's results as charts, an HTML report and summary text."""
