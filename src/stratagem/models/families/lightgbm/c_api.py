"""Bindings for the functions of LightGBM's C API that its Python package does not wrap.

The functions are documented, but the handle of the loaded library, `_LIB`, is private. No other module uses a
private name of LightGBM. The Python package's public alternatives are worse for users:

- It exposes about a third of the parameter names and aliases, and does not reject a misspelt or duplicated one.
- Its own networking (`machines`) listens on every interface, and does not authenticate its peers.
"""

import ctypes
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from lightgbm.basic import LightGBMError
from lightgbm.libpath import _LIB

_ALIAS_BUFFER_BYTES = 1 << 20
"""The list of aliases takes less than 10 kB."""

# The callback signatures in LightGBM's meta.h.
_BUFFER_POINTER, _COMM_SIZE = ctypes.c_void_p, ctypes.c_int32
_COMM_SIZE_POINTER = ctypes.POINTER(_COMM_SIZE)
_ReduceFunction = ctypes.CFUNCTYPE(None, ctypes.c_char_p, _BUFFER_POINTER, ctypes.c_int, _COMM_SIZE)
_ReduceScatterFunction = ctypes.CFUNCTYPE(
    None,
    _BUFFER_POINTER,
    _COMM_SIZE,
    ctypes.c_int,
    _COMM_SIZE_POINTER,
    _COMM_SIZE_POINTER,
    ctypes.c_int,
    _BUFFER_POINTER,
    _COMM_SIZE,
    ctypes.POINTER(_ReduceFunction),
)
_AllGatherFunction = ctypes.CFUNCTYPE(
    None,
    _BUFFER_POINTER,
    _COMM_SIZE,
    _COMM_SIZE_POINTER,
    _COMM_SIZE_POINTER,
    ctypes.c_int,
    _BUFFER_POINTER,
    _COMM_SIZE,
)


@cache
def get_canonical_param_names() -> Mapping[str, str]:
    """Return the canonical name for every parameter name and alias that the installed LightGBM accepts."""
    buffer, length = ctypes.create_string_buffer(_ALIAS_BUFFER_BYTES), ctypes.c_int64()
    _check_status(_LIB.LGBM_DumpParamAliases(ctypes.c_int64(len(buffer)), ctypes.byref(length), buffer))
    aliases_by_name: dict[str, list[str]] = json.loads(buffer.value)
    return {alias: name for name, aliases in aliases_by_name.items() for alias in (name, *aliases)}


@contextmanager
def open_network(
    rank: int, worker_count: int, all_to_all: Callable[[Sequence[bytes]], list[bytes]]
) -> Iterator[None]:
    """Route the collective operations of this thread's boosters through `all_to_all` during the block.

    If a connection fails, the process exits with status 1.

    Args:
        rank: This worker's index.
        worker_count: The number of workers, all of which must open the network.
        all_to_all: Sends one message to each worker, and returns the message from each.
    """

    def exchange_messages(messages: Sequence[bytes]) -> list[bytes]:
        try:
            return all_to_all(messages)
        except OSError, EOFError:
            # An exception cannot propagate through LightGBM. Spark sees this task die, and restarts the group.
            os._exit(1)

    def reduce_scatter(*arguments: Any) -> None:
        source, _, item_size, offsets, lengths, _, target, _, reducer = arguments
        first_block, *other_blocks = exchange_messages(
            [ctypes.string_at(source + offsets[peer], lengths[peer]) for peer in range(worker_count)]
        )
        ctypes.memmove(target, first_block, len(first_block))
        for block in other_blocks:
            reducer[0](block, target, item_size, len(block))

    def all_gather(*arguments: Any) -> None:
        source, length, offsets, _, _, target, _ = arguments
        for peer, block in enumerate(exchange_messages([ctypes.string_at(source, length)] * worker_count)):
            ctypes.memmove(target + offsets[peer], block, len(block))

    # The variable keeps the callbacks alive while LightGBM holds pointers to them.
    callbacks = _ReduceScatterFunction(reduce_scatter), _AllGatherFunction(all_gather)
    _check_status(_LIB.LGBM_NetworkInitWithFunctions(worker_count, rank, *callbacks))
    try:
        yield
    finally:
        _check_status(_LIB.LGBM_NetworkFree())


def _check_status(status: int) -> None:
    if status != 0:
        get_last_error = ctypes.CFUNCTYPE(ctypes.c_char_p)(("LGBM_GetLastError", _LIB))
        raise LightGBMError(get_last_error().decode())
