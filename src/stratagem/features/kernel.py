"""The kernel, which computes every measure for the examples whose users are in one bucket."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from stratagem.arrays import IndexArray
from stratagem.facts.batches import SLOT_COUNT
from stratagem.features.aggregations import Operand, compute_aggregate
from stratagem.features.bucket import AggregationJob, build_timeline, get_known_times, read_bucket
from stratagem.features.sort_keys import MAX_TIME_US, SortKeyArray, is_unsorted, shift_times
from stratagem.features.timeline import SortedExamples, WindowFrame
from stratagem.sql.arrow_arrays import from_numpy, to_numpy


def compute_bucket_aggregations(
    jobs: Sequence[AggregationJob], bucket_count: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Yield the examples with a column for each request of `jobs`, one bucket at a time.

    Args:
        jobs: The aggregations to compute.
        bucket_count: The number of buckets that the slots are divided into.
        batches: The examples. Their last two columns, the entity id and its slot, are not in the output.
    """
    if not (batches := [batch for batch in batches if len(batch)]):
        return
    examples, slots_per_bucket = pa.Table.from_batches(batches), SLOT_COUNT // bucket_count
    bucket_indices = to_numpy(examples.columns[-1], np.int32) // slots_per_bucket
    for bucket in np.unique(bucket_indices).tolist():
        bucket_examples = examples.filter(from_numpy(bucket_indices == bucket))
        *columns, users, _ = bucket_examples.columns
        results = dict(zip(bucket_examples.column_names, columns, strict=False))
        slots = range(bucket * slots_per_bucket, (bucket + 1) * slots_per_bucket)
        for job in jobs:
            results |= compute_aggregations(
                job, slots, users.combine_chunks(), bucket_examples["time"].combine_chunks()
            )
        yield from pa.Table.from_arrays(list(results.values()), list(results)).to_batches()


def compute_aggregations(
    job: AggregationJob, slots: range, users: pa.Array, instants: pa.Array
) -> dict[str, pa.Array]:
    """Return each request's values by name, in the order of the examples.

    Args:
        job: The aggregations to compute.
        slots: A range that includes the slot of every user in `users`.
        users: The user of each example.
        instants: The timestamp of each example.
    """
    times = to_numpy(instants, np.int64)
    facts, fact_user_codes, user_codes = read_bucket(job, slots, users, int(times.min()))
    facts, timeline = build_timeline(facts, fact_user_codes, times, job.is_forward)
    operands = {
        name: Operand(
            facts[name].combine_chunks() if name else None,
            timeline.sort_keys,
            lambda rows: get_known_times(facts.take(from_numpy(rows))),
        )
        for name in {request.operand for request in job.requests}
    }
    order = np.argsort(timeline.encoder.encode_keys(user_codes, times))
    user_codes, times = user_codes[order], times[order]
    examples = SortedExamples(timeline, timeline.encoder.encode_keys(user_codes, times), times)
    requests_by_window, results = defaultdict(list), {}
    for request in job.requests:
        requests_by_window[request.window].append(request)
    for window, requests in requests_by_window.items():
        bounds = shift_times(times, window, 1 if job.is_forward else -1, job.zone) if window else -MAX_TIME_US
        frames, frame_order = _build_frames(
            examples, timeline.encoder.encode_keys(user_codes, bounds), job.is_forward
        )
        positions = np.empty_like(order)
        positions[order[frame_order]] = np.arange(len(order))
        with np.errstate(all="ignore"):
            for request in requests:
                frame_results = [
                    compute_aggregate(request.agg, frame, operands[request.operand]) for frame in frames
                ]
                results[request.name] = pa.concat_arrays(frame_results).take(from_numpy(positions))
    # The engine matches the columns to its schema by their order.
    return {request.name: results[request.name] for request in job.requests}


def _build_frames(
    examples: SortedExamples, bounds: SortKeyArray, is_forward: bool
) -> tuple[list[WindowFrame], IndexArray]:
    """Return frames that together hold every example, and the examples' indices in the order of those frames."""
    if not is_unsorted(bounds):
        return [WindowFrame(examples, bounds, is_forward)], np.arange(len(bounds))
    # Around a clock change, a later example can have an earlier bound. Such examples get separate frames.
    is_ascending, frames, frame_orders = bounds == np.maximum.accumulate(bounds), [], []
    for indices in (np.flatnonzero(is_ascending), np.flatnonzero(~is_ascending)):
        subframes, order = _build_frames(
            SortedExamples(examples.timeline, examples.sort_keys[indices], examples.times[indices]),
            bounds[indices],
            is_forward,
        )
        frames += subframes
        frame_orders.append(indices[order])
    return frames, np.concatenate(frame_orders)
