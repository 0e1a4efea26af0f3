"""Reads users' Parquet and JSON Lines files with Spark's own readers."""

import re
from urllib.parse import quote

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from stratagem.engine.files import FILE_COLUMN, ORIGIN_COLUMN, FileSet
from stratagem.sql.quoting import quote_identifier
from stratagem.storage.uris import escape_glob, to_spark_uri


def read_files(session: SparkSession, files: FileSet, parquet_schema: pa.Schema | None) -> DataFrame:
    """Return the rows of `files`, which are JSON Lines if `parquet_schema` is None. See `Engine.read_parquet`."""
    reader = session.read
    if files.is_partitioned:
        reader = reader.option("basePath", to_spark_uri(files.root))
    paths = list(map(escape_glob, files.uris))
    try:
        frame = reader.json(paths, mode="FAILFAST") if parquet_schema is None else reader.parquet(*paths)
    except (PySparkException, Py4JJavaError) as error:
        if re.search("MALFORMED_RECORD|INVALID_JSON|EOFException", str(error)):
            raise files.build_malformed_json_error() from None
        if not isinstance(error, AnalysisException):
            raise
        raise files.build_read_error(str(error).splitlines()[0]) from None
    file_name = F.col("_metadata.file_name")
    if any(quote(name := uri.rpartition("/")[2]) != name for uri in files.uris):
        file_name = F.url_decode(F.replace(file_name, F.lit("+"), F.lit("%2B")))
    added_columns = {FILE_COLUMN: file_name, ORIGIN_COLUMN: F.col("_metadata.file_path")}
    for arrow_field in parquet_schema or ():
        # pandas writes times in nanoseconds, which Spark reads only as numbers.
        if pa.types.is_timestamp(arrow_field.type) and arrow_field.type.unit == "ns":
            micros = F.call_function("div", F.col(quote_identifier(arrow_field.name)), F.lit(1000))
            epoch = F.lit("1970-01-01 00:00:00").cast("timestamp_ntz")
            naive_timestamp = F.timestamp_add("MICROSECOND", micros, epoch)
            added_columns[arrow_field.name] = (
                F.timestamp_micros(micros) if arrow_field.type.tz else naive_timestamp
            )
    return frame.withColumns(added_columns)
