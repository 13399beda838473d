"""OpenAI's batches: a file of requests, and one of responses in any order, which share their `custom_id`."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest

from cas.datasets.mapping.paths import follow
from cas.errors import BadInputError
from cas.evaluation.logs.answers import NoAnswerError, Row, answer, extended
from cas.evaluation.logs.examples import Shape, plain_chat, said_in, text_of
from cas.evaluation.logs.header import Header, Log, as_settings
from cas.formats.blocks import RowSource
from cas.formats.rows import parsed_rows
from cas.identity import bulk

ID = "custom_id"
_ASKED = ("messages", "input", "prompt")


def is_response(row: Row) -> bool:
    return ID in row and (isinstance(follow(row, ("response", "body")), dict) or row.keys() >= {"response", "error"})


def is_request(row: Row) -> bool:
    return ID in row and isinstance(row.get("body"), dict)


class Request(NamedTuple):
    input: Any
    first_repeat: int
    """Requests that ask the same are repeats."""


class Reader(NamedTuple):
    requests: dict[str, Request]

    def fields_for(self, row: Row) -> Row:
        if (request := self.requests.get(str(row[ID]))) is None:
            raise BadInputError(f"no request has the custom_id {row[ID]!r:.80}", "give the requests of this very batch")
        body, status = follow(row, ("response", "body")) or {}, follow(row, ("response", "status_code"))
        if (error := row.get("error") or body.get("error")) or status not in (None, 200):
            cause = follow(error, ("message",)) or error or f"status {status}"
            raise NoAnswerError(f"the request {row[ID]} failed: {cause!s:.100}")
        return answer(request.input, None, _outputs(body), request.first_repeat)


def _outputs(body: Row) -> list[Any]:
    if "choices" in body:
        return [said_in(choice["message"]) if "message" in choice else choice["text"] for choice in body["choices"]]
    if "output" not in body:
        raise BadInputError(
            "the response has neither choices nor output", "embeddings are data: add them with no --run"
        )
    text = "\n".join(text_of(item["content"]) for item in body["output"] if item["type"] == "message")
    calls = [
        {"function": {"name": item["name"], "arguments": item["arguments"]}}
        for item in body["output"]
        if item["type"] == "function_call"
    ]
    return [said_in({"content": text, "tool_calls": calls})]


def _input(row: Row, shape: Shape | None) -> Any:
    asked = next((row["body"][key] for key in _ASKED if key in row["body"]), None) if is_request(row) else None
    if isinstance(asked, list) and all(isinstance(turn, dict) and "role" in turn for turn in asked):
        asked = plain_chat(asked)
    return shape.input_for(row, asked) if shape else asked


def read(
    responses: Sequence[RowSource], requests: Sequence[RowSource], shape: Shape | None, notice: Callable[[str], None]
) -> list[Log]:
    found: dict[str, Request] = {}
    repeats, models, settings = Counter[bytes](), set[str](), None
    for place, row in (each for source in requests for each in parsed_rows(source)):
        if ID not in row or (input := _input(row, shape)) is None:
            raise BadInputError(f"{place}: a request needs a custom_id, and a body with {' or '.join(_ASKED)}")
        if (known := found.get(id := str(row[ID]))) is not None:
            if known.input != input:
                raise BadInputError(
                    f"{place}: another request has the custom_id {id!r:.80}", "add each batch by itself"
                )
            continue  # it was sent again
        body = {key: value for key, value in row["body"].items() if key not in _ASKED} if is_request(row) else {}
        found[id] = Request(input, repeats[key := xxh3_128_digest(bulk.encode(input))])
        repeats[key] += body.get("n") or 1
        models.update([str(body.pop("model"))] if "model" in body else [])
        settings = body if settings is None else {key: v for key, v in settings.items() if body.get(key) == v}
    if len(models) > 1:
        raise BadInputError(f"the requests go to several models: {', '.join(sorted(models))}", "make a run of each")
    answered = {str(row.get(ID)) for source in responses for _, row in parsed_rows(source, skips_bad=True)}
    if unanswered := len(found.keys() - answered):
        notice(f"warning: {unanswered:,} of the {len(found):,} requests have no response")
    header = Header(next(iter(models), None), {"": as_settings(settings or {})}, [])
    return [Log(extended(source, Reader(found).fields_for, in_workers=False), header) for source in responses]
