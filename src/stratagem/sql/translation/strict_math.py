"""Java's `StrictMath` logarithms, `exp` and `pow`, as DuckDB SQL.

DuckDB calls the platform's C library, whose results differ from Spark's in the last bit for some arguments.
These are the algorithms of fdlibm, which Java specifies. They keep its variable names and its order of operations.
"""

import re
from functools import cache

from stratagem.sql.translation.values import TypedSql

_CONSTANTS = {
    "LN2": "6.93147180559945286227e-01",
    "LN2_HI": "6.93147180369123816490e-01",
    "LN2_LO": "1.90821492927058770002e-10",
    "INV_LN2": "1.44269504088896338700e+00",
    "LG1": "6.666666666666735130e-01",
    "LG2": "3.999999999940941908e-01",
    "LG3": "2.857142874366239149e-01",
    "LG4": "2.222219843214978396e-01",
    "LG5": "1.818357216161805012e-01",
    "LG6": "1.531383769920937332e-01",
    "LG7": "1.479819860511658591e-01",
    "P1": "1.66666666666666019037e-01",
    "P2": "-2.77777777770155933842e-03",
    "P3": "6.61375632143793436117e-05",
    "P4": "-1.65339022054652515390e-06",
    "P5": "4.13813679705723846039e-08",
}

# Splits `a` into `m * 2^e` with 1 <= m < 2, and `j`, the first 20 bits of the fraction of `m`.
_DECOMPOSE = """
e = least(floor(log2(a)), 1023)
m = a / pow(2, e)
e = CASE WHEN m < 1 THEN e - 1 WHEN m >= 2 THEN e + 1 ELSE e END; \
m = CASE WHEN m < 1 THEN m * 2 WHEN m >= 2 THEN m / 2 ELSE m END
j = floor((m - 1) * 1048576)
"""
# Computes `result`, the logarithm of `m * 2^e`.
_LOG = """
k = e + CAST(j >= 434332 AS DOUBLE); f = CASE WHEN j >= 434332 THEN m / 2 ELSE m END - 1
s = f / (2 + f); h = 0.5 * f * f
z = s * s; w = (s * s) * (s * s)
r = z * (LG1 + w * (LG3 + w * (LG5 + w * LG7))) + w * (LG2 + w * (LG4 + w * LG6))
result = k * LN2_HI - (CASE \
WHEN j = 0 OR j >= 1048574 THEN f * f * (0.5 - 3.3333333333333333e-1 * f) - k * LN2_LO \
WHEN j >= 398458 AND j <= 440401 THEN h - (s * (h + r) + k * LN2_LO) \
ELSE s * (f - r) - k * LN2_LO END - f)
"""
_SCALE = "pow(2, floor(n / 2)) * pow(2, ceil(n / 2))"
_PROGRAMS = {
    "ln": f"""
a = x
{_DECOMPOSE}{_LOG}
result = CASE WHEN x > 0 THEN CASE WHEN isfinite(x) THEN result ELSE x END END
""",
    "log10": f"""
a = x
{_DECOMPOSE}
n = e + CAST(e < 0 AS DOUBLE); e = - CAST(e < 0 AS DOUBLE)
{_LOG}
result = (n * 3.69423907715893078616e-13 + 4.34294481903251816668e-01 * result) + n * 3.01029995663611771306e-01
result = CASE WHEN x > 0 THEN CASE WHEN isfinite(x) THEN result ELSE x END END
""",
    "log1p": f"""
a = CASE WHEN x < 9007199254740992 THEN 1 + x ELSE x END; is_small = x > {-0x12BEC4 / 2**22!r}e0 \
AND x < {0x1A827A / 2**22!r}e0
{_DECOMPOSE}
k = CASE WHEN is_small THEN 0 ELSE e + CAST(j >= 434334 AS DOUBLE) END; \
f = CASE WHEN is_small THEN x WHEN j >= 434334 THEN m / 2 - 1 ELSE m - 1 END; \
c = CASE WHEN x >= 9007199254740992 THEN 0 WHEN e > 0 THEN (1 - (a - x)) / a ELSE (x - (a - 1)) / a END
s = f / (2 + f); h = 0.5 * f * f; c = CASE WHEN k = 0 THEN 0 ELSE k * LN2_LO + c END
z = s * s
r = z * (LG1 + z * (LG2 + z * (LG3 + z * (LG4 + z * (LG5 + z * (LG6 + z * LG7))))))
result = CASE WHEN x <= -1 THEN NULL WHEN NOT isfinite(x) OR abs(x) < {2**-54!r} THEN x \
WHEN abs(x) < {2**-29!r} THEN x - x * x * 0.5 \
WHEN NOT is_small AND (j = 0 OR j > 1048572) THEN k * LN2_HI - ((h * (1 - 6.6666666666666666e-1 * f) - c) - f) \
ELSE k * LN2_HI - ((h - (s * (h + r) + c)) - f) END
""",
    "exp": f"""
n = CASE WHEN abs(x) < {0x162E43 / 2**22!r}e0 THEN 0 WHEN abs(x) < {0x10A2B2 / 2**20!r}e0 THEN sign(x) \
ELSE trunc(INV_LN2 * x + sign(x) * 5e-1) END
hi = x - n * LN2_HI; lo = n * LN2_LO
r = hi - lo; t = (hi - lo) * (hi - lo)
c = r - t * (P1 + t * (P2 + t * (P3 + t * (P4 + t * P5))))
result = CASE WHEN abs(x) < {2**-28!r} THEN 1 + x \
WHEN abs(x) < 746 THEN (1 - ((lo - (r * c) / (2 - c)) - hi)) * {_SCALE} ELSE exp(x) END
""",
    "pow": f"""
a = abs(x); native = pow(x, y); is_huge = abs(y) >= 2147485696
{_DECOMPOSE}
is_upper = j > 235662 AND j < 767610; n = e + CAST(j >= 767610 AS DOUBLE); \
m = CASE WHEN j >= 767610 THEN m / 2 ELSE m END; \
t_h = CASE WHEN j >= 767610 THEN 1.5 + floor(j / 2) / 1048576 ELSE 2 + floor(j / 2) / 524288 END
b = CASE WHEN is_upper THEN 15e-1 ELSE 1 END; t_h = CASE WHEN is_upper THEN t_h + 0.5 ELSE t_h END
u = m - b; v = 1 / (m + b); t_l = m - (t_h - b)
ss = u * v; s_h = HIGH[u * v]
s_l = v * ((u - s_h * t_h) - s_h * t_l); s2 = ss * ss
r = s2 * s2 * (5.99999999999994648725e-01 + s2 * (4.28571428578550184252e-01 + s2 * (3.33333329818377432918e-01 \
+ s2 * (2.72728123808534006489e-01 + s2 * (2.30660745775561754067e-01 + s2 * 2.06975017800338417784e-01))))) \
+ s_l * (s_h + ss)
t_h = HIGH[3 + s_h * s_h + r]
u = s_h * t_h; v = s_l * t_h + (r - ((t_h - 3) - s_h * s_h)) * ss
p_h = HIGH[u + v]; t = a - 1; dp_h = CASE WHEN is_upper THEN 5.84962487220764160156e-01 ELSE 0 END
z_h = CASE WHEN is_huge THEN 1.44269502162933349609e+00 * t ELSE 9.61796700954437255859e-01 * p_h END; \
z_l = CASE WHEN is_huge \
THEN t * 1.92596299112661746887e-08 - (t * t) * (0.5 - t * (3.333333333333333333e-1 - t * 0.25)) * INV_LN2 \
ELSE -7.02846165095275826516e-09 * p_h + (v - (p_h - u)) * 9.61796693925975554329e-01 \
+ CASE WHEN is_upper THEN 1.35003920212974897128e-08 ELSE 0 END END
t1 = HIGH[((z_h + z_l) + dp_h) + n]; y1 = HIGH[y]
p_l = (y - y1) * t1 + y * (z_l - (((t1 - n) - dp_h) - z_h)); p_h = y1 * t1
n = CASE WHEN abs(p_l + p_h) >= {0x100001 / 2**21!r}e0 THEN round(p_l + p_h) ELSE 0 END
p_h = p_h - n; t = HIGH[p_l + (p_h - n)]
u = t * 6.93147182464599609375e-01; v = (p_l - (t - p_h)) * LN2 + t * -1.90465429995776804525e-09
z = u + v; w = v - ((u + v) - u); t = (u + v) * (u + v)
t1 = z - t * (P1 + t * (P2 + t * (P3 + t * (P4 + t * P5))))
result = CASE WHEN x IS NULL OR y IS NULL THEN NULL WHEN y = 0 THEN 1 \
WHEN isnan(y) OR (a = 1 AND isinf(y)) THEN 'nan'::DOUBLE \
WHEN y = 2 THEN x * x WHEN y = 1 THEN x WHEN y = -1 THEN 1 / x WHEN y = 0.5 AND x > 0 THEN sqrt(x) \
WHEN a = 1 OR native = 0 OR NOT isfinite(native) THEN native \
ELSE sign(native) * (1 - (((z * t1) / (t1 - 2) - (w + z * w)) - z)) * {_SCALE} END
""",
}
_WORD = re.compile(r"\b[A-Za-z]\w*\b(?!\()")


def compute_strictly(function_name: str, x: TypedSql, y: TypedSql | None = None) -> str:
    """Return SQL for the function `ln`, `log10`, `log1p` or `exp` of the double `x`, or `pow` of `x` and `y`.

    As in Spark, a logarithm is null for an argument outside its domain.
    """
    prefix, suffix = _compile_program(function_name)
    return f"{prefix}struct_pack(x := {x}{f', y := {y}' if y else ''}){suffix}"


@cache
def _compile_program(function_name: str) -> tuple[str, str]:
    """Return the SQL that goes before and after a struct of the program's arguments.

    Each line of a program assigns its variables simultaneously. It becomes a lambda from one struct of the live
    variables to the next, since DuckDB binds a lambda inside another's body in exponential time.
    """
    lines = [
        dict(assignment.split(" = ", 1) for assignment in line.split("; "))
        for line in _PROGRAMS[function_name].splitlines()
        if line
    ]
    variables = {"x", "y"}.union(*lines)
    live_variables, prefix = {"result"}, "struct_extract("

    def expand_word(match: re.Match[str]) -> str:
        return f"strict_state.{match[0]}" if match[0] in variables else _CONSTANTS.get(match[0], match[0])

    for assignments in reversed(lines):
        outputs = {name: assignments.get(name, name) for name in sorted(live_variables)}
        fields = ", ".join(f'"{name}" := {_WORD.sub(expand_word, sql)}' for name, sql in outputs.items())
        prefix += f"invoke(lambda strict_state: struct_pack({fields}), "
        live_variables = variables.intersection(_WORD.findall(" ".join(outputs.values())))
    # `HIGH[value]` is the value with the low 32 bits cleared.
    prefix = re.sub(r"HIGH\[(.*?)\]", r"((\1)::BIT::BIGINT & -4294967296)::BIT::DOUBLE", prefix)
    return prefix, ")" * len(lines) + ", 'result')"
