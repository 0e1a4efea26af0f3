"""Parsing, analysis and rewriting of users' Spark SQL. `engine.expressions` evaluates it.

This is the only package that imports sqlglot. It does so inside functions, because the import takes 0.2 s, and
loading a project, `--help` and parsing a DAG file all import this package without parsing any SQL.

Spark accepts some SQL that sqlglot cannot parse. Every analysis returns a conservative result for such SQL, which
its docstring states.
"""
