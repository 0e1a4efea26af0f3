"""Prediction tasks: what differs between binary, multiclass and regression labels.

To add a task, subclass `base.Task` in a new module, list the class in `registry` and add its name to
`spec.model.TaskName`. Only `inference` imports PySpark.
"""
