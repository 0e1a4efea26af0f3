"""Connects the tasks of one barrier stage to each other.

LightGBM's own sockets listen on every interface and accept any client. These listen only on the executor's address
(loopback on a single machine), only until the group is connected, and require the job's secret.
"""

import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Client, Connection, Listener

from pyspark import BarrierTaskContext, TaskContext

from stratagem.engine.partitions import WorkerGroup


@contextmanager
def join_worker_group(secret: bytes) -> Iterator[WorkerGroup]:
    """Connect this task to the other tasks of its barrier stage, and yield the group.

    Outside a barrier stage, the group has one member.

    Args:
        secret: The authentication key that all members share.
    """
    context = TaskContext.get()
    assert context
    if not isinstance(context, BarrierTaskContext):
        yield WorkerGroup(thread_count=context.cpus())
        return
    rank, hosts = context.partitionId(), [info.address.rpartition(":")[0] for info in context.getTaskInfos()]
    with ExitStack() as stack:
        connections = {}
        with Listener((hosts[rank], 0), backlog=len(hosts), authkey=secret) as listener:
            ports = context.allGather(str(listener.address[1]))
            for peer_rank in range(rank):
                connections[peer_rank] = stack.enter_context(
                    Client((hosts[peer_rank], int(ports[peer_rank])), authkey=secret)
                )
                connections[peer_rank].send_bytes(str(rank).encode())
            for _ in hosts[rank + 1 :]:
                connection = stack.enter_context(listener.accept())
                connections[int(connection.recv_bytes())] = connection
        for connection in connections.values():
            # A peer blocks on every message, so Nagle's algorithm would only add latency.
            with socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as duplicate_socket:
                duplicate_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield WorkerGroup(rank, len(hosts), partial(_exchange_messages, rank, connections), context.cpus())


def _exchange_messages(
    rank: int, connections: Mapping[int, Connection], messages: Sequence[bytes]
) -> list[bytes]:
    """Send each peer its entry of `messages`, and return the messages received, by rank.

    All members visit their peers in rank order, and the lower rank of a pair sends first, which prevents deadlock.
    """
    received = list(messages)
    for peer_rank in sorted(connections):
        if rank < peer_rank:
            connections[peer_rank].send_bytes(messages[peer_rank])
        received[peer_rank] = connections[peer_rank].recv_bytes()
        if rank > peer_rank:
            connections[peer_rank].send_bytes(messages[peer_rank])
    return received
