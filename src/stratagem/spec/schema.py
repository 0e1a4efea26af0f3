"""Generates JSON Schemas of the YAML files, for completion and documentation in editors."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.model import BUILTIN_MODEL_KINDS
from stratagem.spec.project import ProjectSpec
from stratagem.spec.rules import RulesFile

SCHEMA_MODELS: dict[str, type[BaseModel]] = {
    "stratagem.json": ProjectSpec,
    "experiment.json": ExperimentSpec,
    "rules.json": RulesFile,
}

_MODEL_KIND_SCHEMA = {
    "anyOf": [
        {"enum": list(BUILTIN_MODEL_KINDS)},
        {"title": "import path", "type": "string", "pattern": r"\w\.\w"},
    ]
}
_SHORT_FORMS = {
    "FeaturesSpec": {"const": "auto"},
    "GateSpec": {"type": "boolean"},
    "ModelSpec": _MODEL_KIND_SCHEMA,
}


def build_json_schemas() -> dict[str, dict[str, Any]]:
    """Return the JSON Schemas, by file name."""
    return {name: _build_json_schema(model) for name, model in SCHEMA_MODELS.items()}


def _build_json_schema(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(
        schema_generator=_EditorSchemaGenerator, ref_template="#/definitions/{model}"
    )
    definitions = schema.pop("$defs")
    if model is ExperimentSpec:
        definitions["ModelSpec"]["properties"]["kind"] |= _MODEL_KIND_SCHEMA
        definitions["LabelSpec"]["properties"] |= {
            key: schema["properties"][key] for key in ("task", "context")
        }
        definitions |= {
            name: {"anyOf": [short_form, definitions[name]]} for name, short_form in _SHORT_FORMS.items()
        }
    # Draft 7 has the widest support in editors.
    return {"$schema": "http://json-schema.org/draft-07/schema#", **schema, "definitions": definitions}


class _EditorSchemaGenerator(GenerateJsonSchema):
    """Preserves key order, adds field descriptions, and does not offer null for optional keys."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        json_schema = super().model_schema(schema)
        descriptions = {
            name: text
            for base in reversed(schema["cls"].__mro__)
            for name, text in _read_field_docstrings(base).items()
        }
        for name, field in schema["cls"].model_fields.items():
            json_schema["properties"][field.alias or name]["description"] = descriptions.get(name, "")
        return json_schema

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        default = schema.get("default")
        default_keyword = {"default": default} if isinstance(default, bool | int | float | str) else {}
        inner_schema = schema["schema"]
        return (
            self.generate_inner(
                inner_schema["schema"] if inner_schema["type"] == "nullable" else inner_schema
            )
            | default_keyword
        )

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


@cache
def _read_field_docstrings(model: type) -> dict[str, str]:
    """Return the docstrings of `model`'s fields, by name. Pydantic's option would slow every import."""
    if not model.__module__.startswith("stratagem."):
        return {}
    module = ast.parse(inspect.getsource(sys.modules[model.__module__]))
    body = {node.name: node.body for node in module.body if isinstance(node, ast.ClassDef)}[model.__name__]
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(text.value).split())
        for field, text in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }
