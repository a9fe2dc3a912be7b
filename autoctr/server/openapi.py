"""The routes of one model in OpenAPI, and as a page that needs nothing from another host."""

import json
from collections.abc import Sequence
from html import escape
from string import Template
from urllib.parse import quote

from autoctr.dataset.intake import Intake
from autoctr.server.bodies import DEFAULT_K
from autoctr.server.contract import ColumnInfo, Description, Record
from autoctr.server.limits import MAX_BODY_BYTES, MAX_ROWS
from autoctr.server.tensors import tensor_metadata

_JSON = "application/json"
_OBJECT = {"type": "object"}
_PAGE = Template("""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>$title</title><link rel="icon" href="data:,">
<style>
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui; max-width: 50rem; margin: 2rem auto; padding: 0 1rem }
form { border-top: 1px solid #8886; padding-bottom: 1rem }
h2 { font: bold 1rem monospace }
textarea { display: block; box-sizing: border-box; width: 100%; height: 10rem; margin-bottom: .5rem }
pre { white-space: pre-wrap; overflow-wrap: anywhere }
</style>
<h1>$title</h1>
<p>$description See also <a href="openapi.json">openapi.json</a>.</p>
$forms
<script>
document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target, {body, token} = form.elements, shown = form.querySelector("pre");
  const headers = {"Content-Type": "application/json"};
  if (token?.value) headers.Authorization = "Bearer " + token.value;
  try {
    const response = await fetch("." + form.dataset.path, {method: form.method, headers, body: body?.value});
    shown.textContent = response.status + "\\n" + await response.text();
  } catch (error) {
    shown.textContent = error;
  }
});
</script>
</html>""")


def specification(name: str, version: str, description: Description) -> Record:
    model = f"/v2/models/{quote(name)}"
    tensors = [
        tensor_metadata(column) | {"shape": [1], "data": [description.example[column.name]]}
        for column in description.inputs
    ]
    inference = _object({"inputs": {"type": "array", "items": _OBJECT}}, id={"type": "string"})
    paths = _model_paths(description) | {
        "/health": _get("Whether the server answers."),
        "/ready": _get("Whether it takes requests, with the model's version and the age of its state."),
        "/metrics": _get("Prometheus's metrics, over all workers.", "text/plain"),
        "/v2": _get("Open Inference Protocol: the server."),
        "/v2/health/live": _get("Open Inference Protocol: as /health."),
        "/v2/health/ready": _get("Open Inference Protocol: as /ready."),
        model: _get("Open Inference Protocol: the model's inputs and outputs."),
        f"{model}/ready": _get("Open Inference Protocol: as /ready."),
        f"{model}/infer": _post(
            "Open Inference Protocol: a tensor for each column.", inference, {"inputs": tensors}, _OBJECT
        ),
    }
    limits = f"A request may have {MAX_ROWS:,} rows and {MAX_BODY_BYTES:,} bytes."
    return {
        "openapi": "3.1.0",
        "info": {"title": name, "version": version, "description": f"A model of autoctr. {limits}"},
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def page(specification: Record) -> str:
    forms = [
        _form(path, method, operation)
        for path, operations in specification["paths"].items()
        for method, operation in operations.items()
    ]
    texts = {key: escape(text) for key, text in specification["info"].items()}
    return _PAGE.substitute(texts, forms="\n".join(forms))


def _model_paths(description: Description) -> Record:
    example = description.example
    row = {"type": "object", "properties": {column.name: {} for column in description.inputs}}
    rows = _rows(row)
    if description.retrieves:
        options: Record = {
            "k": {"type": "integer", "minimum": 1, "default": DEFAULT_K},
            "keep_seen": {"type": "boolean"},
        }
        body, answer = _object({"events": rows}, **options), _answer("recommendations", description.outputs)
        return {"/recommend": _post("Each user's next items.", body, {"events": [example]}, answer)}
    answer = _answer("predictions", description.outputs)
    *shared, last = example
    request = {"context": {name: example[name] for name in shared}, "candidates": [{last: example[last]}]}
    paths = {
        "/predict": _post("Each row's prediction.", _object({"rows": rows}), {"rows": [example]}, answer),
        "/rank": _post(
            "Each candidate's prediction, in their order.",
            _object({"context": row, "candidates": rows}),
            request,
            answer,
        ),
    }
    if description.observes:
        counts = _object({name: {"type": "integer"} for name in Intake().counts})
        summary = "Take in outcomes, which have the label, or showings, or a table's events."
        paths["/observe"] = _post(summary, _object({"rows": _rows(_OBJECT)}), {"rows": []}, counts)
        paths["/observe"]["post"]["security"] = [{"token": []}, {}]
    return paths


def _rows(row: Record) -> Record:
    columns = {"type": "object", "additionalProperties": {"type": "array", "maxItems": MAX_ROWS}}
    return {"oneOf": [{"type": "array", "items": row, "maxItems": MAX_ROWS}, columns]}


def _answer(key: str, outputs: Sequence[ColumnInfo]) -> Record:
    items = {
        column.name: {} if column.kind == "text" else {"type": [column.kind, "null"]} for column in outputs
    }
    columns = _object({name: {"type": "array", "items": item} for name, item in items.items()})
    return _object({key: columns, "model_version": {"type": "string"}})


def _object(required: Record, **optional: Record) -> Record:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def _get(summary: str, media_type: str = _JSON) -> Record:
    return {
        "get": {"summary": summary, "responses": {"200": {"description": "OK", "content": {media_type: {}}}}}
    }


def _post(summary: str, body: Record, example: Record, answer: Record) -> Record:
    refusal = _object({"error": {"type": "string"}})
    responses = {
        "200": {"description": "OK", "content": {_JSON: {"schema": answer}}},
        "4XX": {"description": "What is wrong with the request.", "content": {_JSON: {"schema": refusal}}},
    }
    request = {"required": True, "content": {_JSON: {"schema": body, "example": example}}}
    return {"post": {"summary": summary, "requestBody": request, "responses": responses}}


def _form(path: str, method: str, operation: Record) -> str:
    fields = ""
    if request := operation.get("requestBody"):
        example = json.dumps(request["content"][_JSON]["example"], indent=1, ensure_ascii=False)
        fields += f'<textarea name="body" aria-label="Body">{escape(example)}</textarea>'
    if "security" in operation:
        fields += '<label>Token <input name="token" type="password"></label> '
    return (
        f'<form method="{method}" data-path="{escape(path)}"><h2>{method.upper()} {escape(path)}</h2>'
        f"<p>{escape(operation['summary'])}</p>{fields}<button>Send</button><pre></pre></form>"
    )
