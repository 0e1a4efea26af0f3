"""Unicode's full case mapping, which Spark uses. DuckDB maps each character to exactly one other."""

from stratagem.sql.translation.evaluation import share_values
from stratagem.sql.translation.row_functions import register_row_function
from stratagem.sql.translation.values import TypedSql

# Spark has Unicode 17, which added these pairs. Python 3.14 has Unicode 16.
_NEW_CAPITALS = [0xA7CE, 0xA7D2, 0xA7D4, *range(0x16EA0, 0x16EB9)]
_NEW_SMALL_LETTERS = [0xA7CF, 0xA7D3, 0xA7D5, *range(0x16EBB, 0x16ED4)]
_TO_LOWER = dict(zip(_NEW_CAPITALS, _NEW_SMALL_LETTERS, strict=True))
_TO_UPPER = dict(zip(_NEW_SMALL_LETTERS, _NEW_CAPITALS, strict=True))

# The characters whose mapping is longer than one character, depends on context, or varies between Unicode versions.
_RECENT = r"\x{1C80}-\x{1CBF}\x{2C00}-\x{2DFF}\x{A640}-\x{ABFF}\x{10000}-\x{1EFFF}"
_SPECIAL_IN_LOWER = rf"[\x{{130}}\x{{3A3}}{_RECENT}]"
_SPECIAL_IN_UPPER = (
    r"[\x{DF}\x{149}\x{19B}\x{1F0}\x{250}-\x{2AF}\x{390}\x{3B0}\x{587}\x{1D00}-\x{1DBF}\x{1E96}-\x{1E9A}"
    rf"\x{{1F50}}-\x{{1FFF}}\x{{FB00}}-\x{{FB17}}{_RECENT}]"
)


def build_is_ascii(text: TypedSql) -> str:
    return f"strlen({text}) = length({text})"


def build_lower(text: TypedSql) -> str:
    return _build_case_mapping("lower", _SPECIAL_IN_LOWER, text)


def build_upper(text: TypedSql) -> str:
    return _build_case_mapping("upper", _SPECIAL_IN_UPPER, text)


def build_initcap(text: TypedSql) -> str:
    def build_sql(text: TypedSql) -> str:
        words = f"list_transform(string_split(lower({text}), ' '), lambda word: upper(word[1]) || word[2:])"
        return (
            f"CASE WHEN {build_is_ascii(text)} THEN concat_ws(' ', {words}) "
            f"WHEN {text} IS NOT NULL THEN spark_initcap({text}) END"
        )

    return share_values([text], build_sql)


def _build_case_mapping(function_name: str, special_characters: str, text: TypedSql) -> str:
    return share_values(
        [text],
        lambda text: (
            f"CASE WHEN {build_is_ascii(text)} THEN {function_name}({text}) "
            f"WHEN regexp_matches({text}, '{special_characters}') THEN spark_{function_name}({text}) "
            f"ELSE {function_name}({text}) END"
        ),
    )


@register_row_function("spark_lower")
def _convert_to_lower(text: str) -> str:
    return text.lower().translate(_TO_LOWER)


@register_row_function("spark_upper")
def _convert_to_upper(text: str) -> str:
    return text.upper().translate(_TO_UPPER)


@register_row_function("spark_initcap")
def _capitalize_words(text: str) -> str:
    words = (word.capitalize() for word in text.split(" "))
    return " ".join(word[:1].translate(_TO_UPPER) + word[1:].translate(_TO_LOWER) for word in words)
