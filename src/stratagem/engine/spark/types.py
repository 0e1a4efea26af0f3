"""Conversions between Stratagem's schemas and PySpark's."""

from pyspark.sql import types as spark_types

from stratagem.sql.types import StructType


def to_spark_schema(schema: StructType) -> spark_types.StructType:
    return spark_types.StructType.fromJson(schema.to_json_value())


def from_spark_schema(schema: spark_types.StructType) -> StructType:
    return StructType.from_json(schema.json())
