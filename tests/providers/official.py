"""Holds JSON to the types of the official `openai` and `anthropic` packages."""

import collections.abc
import types
from typing import Any, Literal, Required, Union, get_args, get_origin

from anthropic.types import RawMessageStreamEvent
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter
from typing_extensions import get_type_hints, is_typeddict

REQUESTS = {
    "chat": CompletionCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
    "messages": MessageCreateParamsStreaming,
}
EVENTS: dict[str, TypeAdapter[Any]] = {
    "chat": TypeAdapter(ChatCompletionChunk),
    "responses": TypeAdapter(ResponseStreamEvent),
    "messages": TypeAdapter(RawMessageStreamEvent),
}


def mismatch(value: Any, kind: Any, path: str = "body") -> str | None:
    """Unlike pydantic, it refuses unknown fields and looks inside an `Iterable`."""
    origin, inner = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return None
    if origin in (Union, types.UnionType):
        found = [mismatch(value, branch, path) for branch in inner]
        return None if None in found else max(map(str, found), key=lambda it: len(it.split()[0]))
    if is_typeddict(kind) and isinstance(value, dict):
        return mismatch_of_fields(value, kind, path)
    if origin is Literal:
        fits = value in inner
    elif origin is dict:
        fits = isinstance(value, dict)
    elif origin and issubclass(origin, collections.abc.Iterable) and isinstance(value, list):
        items = (mismatch(item, inner[0], f"{path}[{at}]") for at, item in enumerate(value))
        return next(filter(None, items), None)
    else:
        fits = type(value) is kind or (kind is float and type(value) is int)
    return None if fits else f"{path} is {value!r:.60}"


def mismatch_of_fields(value: dict[str, Any], kind: Any, path: str) -> str | None:
    hints = get_type_hints(kind)
    for name, hint in get_type_hints(kind, include_extras=True).items():
        if getattr(hint, "__origin__", None) is Required and name not in value:
            return f"{path} lacks {name}"
    for name, field in value.items():
        if name not in hints:
            return f"{path}.{name} is unknown"
        if found := mismatch(field, hints[name], f"{path}.{name}"):
            return found
    return None
