"""Digests and encodings."""

import hashlib

from stratagem.sql.translation.evaluation import share_values
from stratagem.sql.translation.registry import Call, register
from stratagem.sql.translation.row_functions import register_row_function
from stratagem.sql.translation.values import TypedSql
from stratagem.sql.types import BINARY, INTEGER, LONG, STRING

_BASE64_LINE_LENGTH = 76


@register("md5", "sha", "sha1")
def translate_digest(call: Call) -> TypedSql:
    call.coerce_arguments(None)
    return TypedSql(f"{'md5' if call.name == 'md5' else 'sha1'}({_get_bytes(call)})", STRING)


@register("sha2")
def translate_sha2(call: Call) -> TypedSql:
    call.coerce_arguments(None, INTEGER)
    bit_count = call.get_constant(1, int)
    if bit_count in (0, 256):
        return TypedSql(f"sha256({_get_bytes(call)})", STRING)
    if bit_count not in (224, 384, 512):
        raise call.reject()
    return TypedSql(f"compute_digest('sha{bit_count}', {_get_bytes(call)})", STRING)


@register("hex")
def translate_hex(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    if value.type not in (STRING, BINARY):
        [value] = call.coerce_arguments(LONG)
    return TypedSql(f"hex({value})", STRING)


@register("base64")
def translate_base64(call: Call) -> TypedSql:
    def split_lines(text: TypedSql) -> str:
        line_break = "chr(13) || chr(10)"
        lines = f"regexp_extract_all({text}, '.{{1,{_BASE64_LINE_LENGTH}}}')"
        return (
            f"CASE WHEN strlen({text}) > {_BASE64_LINE_LENGTH} THEN concat_ws({line_break}, {lines}) "
            f"ELSE {text} END"
        )

    call.coerce_arguments(None)
    return TypedSql(share_values([TypedSql(f"to_base64({_get_bytes(call)})", STRING)], split_lines), STRING)


def _get_bytes(call: Call) -> TypedSql:
    """Return the call's first argument, which must be text or binary, as binary."""
    if call.arguments[0].type not in (STRING, BINARY):
        raise call.reject()
    return call.cast(call.arguments[0], BINARY)


@register_row_function("compute_digest")
def _compute_digest(algorithm: str, data: bytes) -> str:
    return hashlib.new(algorithm, data).hexdigest()
