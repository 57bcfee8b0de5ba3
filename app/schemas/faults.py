"""Reading a request's JSON, with pydantic's complaints turned into errors that echo no input."""

import codecs
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from app.answering.clock import pointer
from app.schemas.request import ComparisonRequest, ForecastRequest
from model.errors import RequestError

Parsed = TypeVar("Parsed", bound=BaseModel)
_MOST = 20
_MOST_READ = 50_000
"""Pydantic describes all of its complaints or none, and each takes about a kilobyte."""
_BRANCHES = ("float", "str", "constrained-float", "constrained-str", "Quantity", "[key]")
"""Parts of an error's location that name a branch of a union, not a field."""
_MESSAGES = {
    "extra_forbidden": "There is no such field. /docs lists them.",
    "missing": "This field is required.",
    "finite_number": "This must be a finite number. Leave out what was not measured.",
    "uuid_parsing": "This must be a forecast's id.",
}


class MalformedError(RequestError):
    """The first fault in a request's shape, with the others."""

    def __init__(self, found: list[RequestError]) -> None:
        super().__init__(found[0].code, found[0].pointer, found[0].message)
        self.faults = found


def faults(errors: Iterable[Mapping[str, Any]]) -> list[RequestError]:
    found: dict[str, RequestError] = {}
    # Of a union's branches, the one of the right type has the telling complaint.
    for error in sorted(errors, key=lambda error: error["type"].endswith("_type")):
        where = pointer(*(str(part)[:200] for part in error["loc"] if part not in _BRANCHES))
        message = _MESSAGES.get(error["type"], f"{error['msg']}.")
        code = "unknown_field" if error["type"] == "extra_forbidden" else "invalid_request"
        if len(found) < _MOST:
            found.setdefault(where, RequestError(code, where, message))
    return list(found.values())


def parse(kind: type[Parsed], body: bytes) -> Parsed:
    try:
        return kind.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        if (count := error.error_count()) <= _MOST_READ:
            found = faults(error.errors(include_input=False, include_url=False))
        else:
            message = f"There are {count} faults. Send a small part to see which."
            found = [RequestError("invalid_request", "", message)]
    # Raised out here, so that it does not keep pydantic's error, and all its input, alive.
    raise MalformedError(found)


class _Kind(BaseModel):
    plans: Any = None


def is_comparison(body: bytes) -> bool:
    return parse(_Kind, body).plans is not None


def parse_either(body: bytes) -> ForecastRequest | ComparisonRequest:
    """A request with `plans` is a comparison."""
    return parse(ComparisonRequest, body) if is_comparison(body) else parse(ForecastRequest, body)
