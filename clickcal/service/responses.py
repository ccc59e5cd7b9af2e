"""JSON responses, and the status that each kind of error gets."""

from typing import Any

import orjson
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from clickcal.errors import ClickcalError, ConflictError, LimitError, MediaTypeError, NotFoundError, UnavailableError
from clickcal.results import Result

_STATUSES = {NotFoundError: 404, ConflictError: 409, LimitError: 413, MediaTypeError: 415, UnavailableError: 503}
_RETRY = {"Retry-After": "1"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: _RETRY, 503: _RETRY}


class Json(JSONResponse):
    """A typed result as JSON, with NaN and infinity as null.

    A route declares its `response_model` and returns this, so that FastAPI does not validate the result again.
    """

    def render(self, content: Any) -> bytes:
        return orjson.dumps(content, default=dict, option=orjson.OPT_SERIALIZE_NUMPY)


class ErrorResponse(Result):
    """Why the request was refused, in one line."""

    detail: str


REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": ErrorResponse, "description": "Refused"} for status in ("4XX", 503)
}


def download(*media_types: str) -> dict[int | str, dict[str, Any]]:
    """The `responses` of a route that answers with a file."""
    return {200: {"content": {name: {"schema": {"type": "string", "format": "binary"}} for name in media_types}}}


def refusal(scope: Scope, status: int, message: str) -> Json:
    scope["app"].state.refused[status] += 1
    printable = message[:2000].encode(errors="backslashreplace").decode()
    return Json(ErrorResponse(detail=printable), status, _HEADERS.get(status))


async def _handle_error(request: Request, error: Exception) -> Json:
    if isinstance(error, HTTPException):
        response = refusal(request.scope, error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError | ValidationError):
        fault = error.errors()[0]
        place = ".".join(str(part) for part in fault["loc"] if part not in ("body", "query", "path")) or "The body"
        return refusal(request.scope, 422, f"{place}: {fault['msg'].removeprefix('Value error, ')}")
    if isinstance(error, ClickcalError):
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 422)
        return refusal(request.scope, status, str(error))
    cause = getattr(error, "strerror", None) or type(error).__name__
    return refusal(request.scope, 503, f"The service cannot do that now; try again. Cause: {cause}.")


def handle_errors(app: FastAPI) -> None:
    expected = (HTTPException, RequestValidationError, ValidationError, ClickcalError)
    for kind in (*expected, OSError, MemoryError, ClientDisconnect):
        app.add_exception_handler(kind, _handle_error)
