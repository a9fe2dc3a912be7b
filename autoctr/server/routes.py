"""What one worker answers."""

import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.metrics_core import Metric
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

import autoctr
from autoctr.dataset.intake import Intake
from autoctr.errors import AutoCTRError, InputError
from autoctr.server import openapi
from autoctr.server.access import Access
from autoctr.server.board import ROUTES, Board
from autoctr.server.bodies import as_records, checked_rows, count_of, read_object, recommending_options, typed
from autoctr.server.contract import Columns, Record, Rows, ServedModel
from autoctr.server.limits import MAX_BODY_BYTES, TooLargeError
from autoctr.server.tensors import LENGTH_HEADER, Inference, tensor_metadata

Handler: TypeAlias = Callable[[Request], Awaitable[Response]]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Served:
    model: ServedModel
    name: str
    version: str


@dataclass(frozen=True)
class Routes:
    """Requests are scored in the event loop, one at a time. More workers give more at once."""

    served: Served
    access: Access
    board: Board
    seat: int
    send_to_writer: Callable[[list[Record]], Awaitable[Intake]]

    def app(self) -> Starlette:
        models = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
        posts = {f"/{one.__name__}": one for one in (self.rank, self.predict, self.recommend, self.observe)}
        posts |= {f"{model}/infer": self.infer for model in models}
        gets = {
            **dict.fromkeys(("/health", "/v2/health/live"), self.health),
            **dict.fromkeys(("/ready", "/v2/health/ready", *(f"{one}/ready" for one in models)), self.ready),
            **dict.fromkeys(models, self.model_metadata),
            **dict.fromkeys(("/", "/docs"), self.page),
            "/v2": self.server_metadata,
            "/metrics": self.metrics,
            "/openapi.json": self.specification,
        }
        routes = [
            Route(path, self._counted(handler), methods=[method])
            for method, handlers in (("POST", posts), ("GET", gets))
            for path, handler in handlers.items()
        ]
        return Starlette(routes=routes, exception_handlers={HTTPException: self._unrouted})

    async def predict(self, request: Request) -> Response:
        self._require_kind(retrieves=False)
        rows = _rows_of(request, read_object(await _content(request), ["rows"]), "rows")
        return self._answer("predictions", self._scored(rows, self.served.model.predict))

    async def rank(self, request: Request) -> Response:
        self._require_kind(retrieves=False)
        body = read_object(await _content(request), ["context", "candidates"])
        context = typed(body["context"], dict, "'context'")
        return self._answer("predictions", self._ranked(context, _rows_of(request, body, "candidates")))

    async def recommend(self, request: Request) -> Response:
        self._require_kind(retrieves=True)
        body = read_object(await _content(request), ["events"], ["k", "keep_seen"])
        return self._answer("recommendations", self._recommended(_rows_of(request, body, "events"), body))

    async def observe(self, request: Request) -> Response:
        self.access.require_right_to_observe(request.headers)
        require_observer(self.served.model)
        rows = _rows_of(request, read_object(await _content(request), ["rows"]), "rows")
        intake = await self.send_to_writer(as_records(rows)) if count_of(rows) else Intake()
        return _json(intake.counts)

    async def infer(self, request: Request) -> Response:
        self._require_own_name(request)
        description = self.served.model.description
        inference = Inference(await _content(request), request.headers.get(LENGTH_HEADER), description)
        inputs = inference.columns
        # Inputs of one row, beside longer ones, are the context of candidates.
        many = {name: cells for name, cells in inputs.items() if len(cells) != 1} or inputs
        context = {name: cells[0] for name, cells in inputs.items() if name not in many}
        rows = _rows_of(request, {"inputs": inputs if description.retrieves else many}, "inputs")
        if description.retrieves:
            columns = self._recommended(rows, inference.parameters)
        else:
            columns = (
                self._ranked(context, rows) if context else self._scored(rows, self.served.model.predict)
            )
        head, binary = inference.answer(columns, self._identity)
        if not binary:
            return Response(head, media_type="application/json")
        return Response(head + binary, 200, {LENGTH_HEADER: str(len(head))}, "application/octet-stream")

    async def health(self, request: Request) -> Response:
        return _json({"live": True})

    async def ready(self, request: Request) -> Response:
        self._require_own_name(request)
        server = self.board.server
        status = {
            "ready": not server["is_stopping"],
            "name": self.served.name,
            "model_version": self.served.version,
            "workers": self.board.n_workers,
            "state_age_seconds": round(self.board.state_age, 3),
            "latest_observed": self.served.model.latest(),
            "reload_error": server["reload_error"].decode(errors="ignore") or None,
        }
        return _json(status, 200 if status["ready"] else 503)

    async def server_metadata(self, request: Request) -> Response:
        return _json(
            {"name": "autoctr", "version": autoctr.__version__, "extensions": ["binary_tensor_data"]}
        )

    async def model_metadata(self, request: Request) -> Response:
        self._require_own_name(request)
        served, description = self.served, self.served.model.description
        inputs, outputs = (
            list(map(tensor_metadata, one)) for one in (description.inputs, description.outputs)
        )
        about = {"name": served.name, "versions": [served.version], "platform": "autoctr"}
        return _json(about | {"inputs": inputs, "outputs": outputs})

    async def metrics(self, request: Request) -> Response:
        return Response(generate_latest(self), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def specification(self, request: Request) -> Response:
        return _json(self._specification())

    async def page(self, request: Request) -> Response:
        return HTMLResponse(openapi.page(self._specification()))

    def collect(self) -> Iterable[Metric]:
        """Prometheus's client calls it."""
        return self.board.metrics(self._identity, self.served.model.latest())

    @property
    def _identity(self) -> dict[str, str]:
        return {"model_name": self.served.name, "model_version": self.served.version}

    def _specification(self) -> Record:
        return openapi.specification(self.served.name, self.served.version, self.served.model.description)

    def _scored(self, rows: Rows, score: Callable[[Rows], Columns]) -> Columns:
        outputs = self.served.model.description.outputs
        return score(rows) if count_of(rows) else {column.name: [] for column in outputs}

    def _ranked(self, context: Record, candidates: Rows) -> Columns:
        return self._scored(candidates, lambda rows: self.served.model.rank(context, rows))

    def _recommended(self, events: Rows, given: Record) -> Columns:
        options = recommending_options(given)
        return self._scored(events, lambda rows: self.served.model.recommend(rows, *options))

    def _answer(self, key: str, columns: Columns) -> Response:
        return _json({key: columns, "model_version": self.served.version})

    def _require_kind(self, *, retrieves: bool) -> None:
        if retrieves and not self.served.model.description.retrieves:
            raise InputError("this model scores rows and retrieves no items; use /predict or /rank")
        if self.served.model.description.retrieves and not retrieves:
            raise InputError("this model retrieves items and scores no rows; use /recommend")

    def _require_own_name(self, request: Request) -> None:
        for part, own in (("name", self.served.name), ("version", self.served.version)):
            if (asked := request.path_params.get(part, own)) != own:
                raise HTTPException(404, f"the served model has the {part} {own!r}, and not {asked!r}")

    def _counted(self, handler: Handler) -> Handler:
        route = handler.__name__ if handler.__name__ in ROUTES else "other"

        async def answer(request: Request) -> Response:
            started = time.perf_counter()
            try:
                response = await handler(request)
                n_rows = getattr(request.state, "n_rows", 0)
            except Exception as error:
                response, n_rows = _refusal(error), 0
            self.board.count_request(
                self.seat, route, response.status_code, time.perf_counter() - started, n_rows
            )
            return response

        return answer

    async def _unrouted(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        self.board.count_request(self.seat, "other", error.status_code, 0, 0)
        path, allowed = request.scope["path"], (error.headers or {}).get("Allow")
        problem = f"{path} takes {allowed}" if allowed else f"there is no route {path}; /docs lists them"
        return _json({"error": problem}, error.status_code, error.headers)


def require_observer(model: ServedModel) -> None:
    if not model.description.observes:
        raise InputError(
            "this model reads no counters or events, so it cannot observe; "
            "search a log that has a time with --feedback-delay"
        )


async def _content(request: Request) -> bytes:
    if (encoding := request.headers.get("content-encoding", "identity")) != "identity":
        raise HTTPException(415, f"the body has the encoding {encoding!r}; send it uncompressed")
    too_large = f"the body is over the limit of {MAX_BODY_BYTES:,} bytes; split it"
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise TooLargeError(too_large)
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_BODY_BYTES:
            raise TooLargeError(too_large)
    return bytes(content)


def _rows_of(request: Request, body: Record, key: str) -> Rows:
    rows = checked_rows(body[key], key)
    request.state.n_rows = count_of(rows)
    return rows


def _refusal(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, ClientDisconnect):
        return _json({"error": "the body ends too soon"}, 400)
    for kind, status in ((TooLargeError, 413), (InputError, 400), (AutoCTRError, 503)):
        if isinstance(error, kind):
            return _json({"error": str(error)}, status)
    _log.error("A request failed.", exc_info=error)
    return _json({"error": "the server failed, and its log has the cause"}, 500)


def _json(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, headers, "application/json")
