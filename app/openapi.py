"""The API reference, with request bodies and examples that work on the models being served.

Routes read their bodies as bytes, to parse them off the event loop, so FastAPI cannot see them.
"""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from app.card import card
from app.registry import Registry
from app.schemas.request import ComparisonRequest, ForecastRequest
from app.schemas.response import Problem

_REF = "#/components/schemas/{model}"
_BODIES: dict[str, tuple[type[BaseModel], str]] = {
    "/v1/models/{name}/forecast": (ForecastRequest, "example"),
    "/v1/models/{name}/counterfactuals": (ComparisonRequest, "comparison_example"),
}


def document(app: FastAPI, registry: Registry) -> dict[str, Any]:
    schema = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    kinds = [Problem, *(kind for kind, _ in _BODIES.values())]
    _, found = models_json_schema([(kind, "validation") for kind in kinds], ref_template=_REF)
    schema["components"]["schemas"] |= found["$defs"]
    cards = [card(each) for each in registry.models.values()]
    for path, (kind, field) in _BODIES.items():
        operation = schema["paths"][path]["post"]
        examples = {each.name: getattr(each, field) for each in cards if getattr(each, field)}
        operation["parameters"][0]["examples"] = {name: {"value": name} for name in examples}
        content = {
            "schema": {"$ref": _REF.format(model=kind.__name__)},
            "examples": {name: {"value": example} for name, example in examples.items()},
        }
        operation["requestBody"] = {"required": True, "content": {"application/json": content}}
    return schema
