"""Typed models of the YAML files. Every DAG parse imports this package, so it imports no slow library."""
