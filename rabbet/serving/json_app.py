"""The Flask app that webhook and extender start from: JSON in, JSON out, and a clean 4xx for anything else."""

import ssl
from collections.abc import Callable, Collection
from typing import TypeVar

import msgspec
import structlog
from flask import Flask, Response, request
from werkzeug.exceptions import BadRequest, Forbidden, HTTPException, RequestEntityTooLarge, UnsupportedMediaType

T = TypeVar("T")

log = structlog.get_logger()


def new_app(name: str, *, largest_body: int) -> Flask:
    """A Flask app that answers any HTTPException as `{"error": ...}`."""
    app = Flask(name, static_folder=None)
    # Werkzeug cuts a chunked body off at the limit without saying so. One byte more lets `read_json` tell.
    app.config["MAX_CONTENT_LENGTH"] = largest_body + 1
    app.register_error_handler(HTTPException, _refusal)
    return app


def read_json(decode: Callable[[bytes], T]) -> T:
    """The request's body, decoded. A ValueError from `decode`, which includes msgspec's errors, becomes a 400."""
    if request.mimetype != "application/json":
        raise UnsupportedMediaType("send the body as application/json")
    try:
        body = request.get_data(cache=False)
    except OSError:
        raise BadRequest("the body did not arrive whole") from None
    if len(body) == request.max_content_length:
        raise RequestEntityTooLarge
    try:
        return decode(body)
    except RecursionError:
        raise BadRequest("the body is nested too deeply") from None
    except (ValueError, OverflowError) as error:
        raise BadRequest(f"cannot read the body: {str(error)[:500]}") from None


def json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, content_type="application/json")


def caller_name() -> str | None:
    """The common name in the caller's certificate, if it showed one. The handshake has verified it."""
    connection = request.environ.get("gunicorn.socket")
    certificate = connection.getpeercert() if isinstance(connection, ssl.SSLSocket) else None
    subject: tuple[tuple[tuple[str, str], ...], ...] = (certificate or {}).get("subject", ())  # type: ignore[assignment]
    return next((value for part in subject for name, value in part if name == "commonName"), None)


def require_certificate(app: Flask, names: Collection[str]) -> None:
    """Refuses every request whose caller has not shown a trusted certificate with one of these common names."""

    @app.before_request
    def check_caller() -> None:
        if (name := caller_name()) not in names:
            log.warning("refused a caller", address=request.remote_addr, common_name=name)
            raise Forbidden("show a client certificate signed by CLIENT_CA_FILE and named in CLIENT_NAMES")


def _refusal(error: HTTPException) -> Response:
    response = json_response({"error": error.description}, error.code or 400)
    response.headers.extend((name, value) for name, value in error.get_headers() if name == "Allow")
    return response
