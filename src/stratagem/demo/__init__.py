"""The demo: a simulated streaming service, its project files and a runner for its DAGs."""
