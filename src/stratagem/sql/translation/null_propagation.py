"""Makes a translation give null where an argument is null, as most of Spark's functions do."""

from collections.abc import Callable, Sequence

from stratagem.sql.translation.evaluation import share_values
from stratagem.sql.translation.values import NOT_CONSTANT, TypedSql


def share_non_null_values(values: Sequence[TypedSql], build_body: Callable[..., str]) -> str:
    """Return the SQL of `share_values`, changed to give null if any of `values` is null."""

    def build_guarded_body(*operands: TypedSql) -> str:
        tests = [f"{value} IS NOT NULL" for value in operands if value.constant in (None, NOT_CONSTANT)]
        body = build_body(*operands)
        return f"CASE WHEN {' AND '.join(tests)} THEN {body} END" if tests else body

    return share_values(values, build_guarded_body)
