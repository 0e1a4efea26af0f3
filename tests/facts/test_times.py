from datetime import UTC, datetime

import pyarrow as pa
import pytest

from stratagem.facts.times import AmbiguousTimesError, infer_time_format, normalize_time_text, parse_timestamp
from stratagem.sql import functions as F

TEXT = normalize_time_text(F.col("time"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("31/3/2024 2:30", datetime(2024, 3, 31, 1, 30, tzinfo=UTC)),
        ("03/31/2024, 02:30:05.25 -04:00", datetime(2024, 3, 31, 6, 30, 5, 250_000, tzinfo=UTC)),
        ("May 7, 2024 1:05 pm", datetime(2024, 5, 7, 12, 5, tzinfo=UTC)),
        ("07-Jan-99", datetime(2099, 1, 7, tzinfo=UTC)),
        ("20241027T013000", datetime(2024, 10, 27, 0, 30, tzinfo=UTC)),
        ("1700000000.5", datetime(2023, 11, 14, 22, 13, 20, 500_000, tzinfo=UTC)),
        ("1700000000123456789", datetime(2023, 11, 14, 22, 13, 20, 123_456, tzinfo=UTC)),
    ],
)
def test_inferred_format_parses_the_text(local_engine, text, expected):
    with local_engine.use_timezone("Europe/London"):
        table = local_engine.create_table(pa.table({"time": [text, " N/A ", "2024-01-02"]}))
        timestamps = table.select(parse_timestamp(TEXT, infer_time_format(table, TEXT, text))).collect()
    assert [row[0] for row in timestamps] == [expected, None, datetime(2024, 1, 2, tzinfo=UTC)]


def test_later_values_decide_between_formats(engine):
    table = engine.create_table(pa.table({"time": ["7/3/2011", "7/13/2011"]}))
    assert infer_time_format(table, TEXT, "7/3/2011").startswith("M/d/yyyy[")


def test_ambiguous_values_list_their_formats(local_engine):
    table = local_engine.create_table(pa.table({"time": ["7/3/2011 8:00", "8/3/2011 9:00"]}))
    with pytest.raises(AmbiguousTimesError) as error:
        infer_time_format(table, TEXT, "7/3/2011 8:00")
    assert error.value.formats == ["d/M/yyyy H:mm[:ss]", "M/d/yyyy H:mm[:ss]"]
