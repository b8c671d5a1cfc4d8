"""The tool loops that applications write around the real SDK clients."""

import inspect
import json
import re
import ssl
import threading
from dataclasses import asdict
from functools import cache

import anthropic
import httpx2
import openai
import uvicorn
from pydantic import TypeAdapter

from mizan import Constraint
from mizan.adapters.clients.proxy import Proxy
from mizan.core import http_server

# No test uses TLS, and the default context is slow to load for each client.
_TLS_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def create_client(api_format, url, is_async=False, **options):
    http_client = (httpx2.AsyncClient if is_async else httpx2.Client)(verify=_TLS_CONTEXT)
    options |= {"api_key": "CREDENTIAL", "max_retries": 0, "http_client": http_client}
    if api_format == "messages":
        return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(
            base_url=url, **options
        )
    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=f"{url}/v1", **options)


def build_tool_definition(api_format, function):
    function = inspect.unwrap(function)
    schema = TypeAdapter(function).json_schema()
    for name, annotation in function.__annotations__.items():
        for extra in getattr(annotation, "__metadata__", ()):
            if isinstance(extra, dict):
                schema["properties"][name] |= extra
            elif isinstance(extra, Constraint):
                constraint_fields = {
                    key: value
                    for key, value in asdict(extra).items()
                    if value != getattr(Constraint(), key)
                }
                schema["properties"][name]["x-mtg"] = constraint_fields
    fields = {"name": function.__name__, "description": function.__doc__}
    if api_format == "messages":
        return fields | {"input_schema": schema}
    fields |= {"parameters": schema}
    return (
        {"type": "function", "function": fields}
        if api_format == "chat"
        else {"type": "function"} | fields
    )


async def _await_if_needed(result):
    return await result if inspect.isawaitable(result) else result


async def _read_final_response(manager, name):
    if hasattr(manager, "__aenter__"):
        async with manager as stream:
            return await getattr(stream, name)()
    with manager as stream:
        return getattr(stream, name)()


async def request_completion(api_format, client, history, tools, is_streamed=False, **options):
    """Append the model's reply to `history`, and return its text and its calls."""
    options |= {"model": "m", "tools": tools}
    if api_format == "chat":
        if is_streamed:
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            chunks = await _await_if_needed(
                client.chat.completions.create(messages=history, stream=True, **options)
            )
            for chunk in (
                [chunk async for chunk in chunks] if hasattr(chunks, "__aiter__") else chunks
            ):
                state.handle_chunk(chunk)
            choice = state.get_final_completion().choices[0]
        else:
            choice = (
                await _await_if_needed(client.chat.completions.create(messages=history, **options))
            ).choices[0]
        calls = [
            (call.id, call.function.name, call.function.arguments)
            for call in choice.message.tool_calls or ()
        ]
        assert (choice.finish_reason == "tool_calls") == bool(calls)
        history.append(choice.message.model_dump(exclude_none=True))
        return choice.message.content or "", calls
    if api_format == "messages":
        options |= {"messages": history, "max_tokens": 9}
        reply = await (
            _read_final_response(client.messages.stream(**options), "get_final_message")
            if is_streamed
            else _await_if_needed(client.messages.create(**options))
        )
        calls = [
            (block.id, block.name, json.dumps(block.input))
            for block in reply.content
            if block.type == "tool_use"
        ]
        assert (reply.stop_reason == "tool_use") == bool(calls)
        history.append(
            {
                "role": "assistant",
                "content": [block.model_dump(exclude_none=True) for block in reply.content],
            }
        )
        return "\n\n".join(block.text for block in reply.content if block.type == "text"), calls
    options |= {"input": history}
    reply = await (
        _read_final_response(client.responses.stream(**options), "get_final_response")
        if is_streamed
        else _await_if_needed(client.responses.create(**options))
    )
    history += [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
    calls = [
        (item.call_id, item.name, item.arguments)
        for item in reply.output
        if item.type == "function_call"
    ]
    return "\n\n".join(
        item.content[0].text for item in reply.output if item.type == "message"
    ), calls


def build_result_message(api_format, call_id, text, is_error=False):
    if api_format == "messages":
        return {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": call_id,
                    "content": text,
                    "is_error": is_error,
                }
            ],
        }
    if api_format == "chat":
        return {"role": "tool", "tool_call_id": call_id, "content": text}
    return {"type": "function_call_output", "call_id": call_id, "output": text}


async def run_tool_loop(api_format, client, functions, is_streamed, request="go"):
    """Run each call with its arguments unchanged, and return the refusals by call id."""
    by_name, refusals = {function.__name__: function for function in functions}, {}
    history, tools = (
        [{"role": "user", "content": request}],
        [build_tool_definition(api_format, function) for function in functions],
    )
    while True:
        text, calls = await request_completion(api_format, client, history, tools, is_streamed)
        refusals |= (
            new_refusals := {
                match[2]: match[1] for match in re.finditer(r"(?s)(Mizan .*?) \[call (\S+)\]", text)
            }
        )
        if not calls and not new_refusals:
            return refusals
        for call_id, name, arguments in calls:
            try:
                result, is_error = by_name[name](**json.loads(arguments)), False
            except Exception as error:
                result, is_error = f"Error: {error}", True
            history.append(
                build_result_message(
                    api_format,
                    call_id,
                    result if isinstance(result, str) else json.dumps(result),
                    is_error,
                )
            )
        if not calls:
            history.append({"role": "user", "content": "Go on."})


class ProxyServer:
    """A server that all tests share. It forwards to the proxy of the current test."""

    def __init__(self):
        listener, address = http_server.create_listening_socket("127.0.0.1", 0)
        self.url, self.proxy = f"http://{address}", None
        config = uvicorn.Config(self, log_level="error", lifespan="off", interface="asgi3")
        threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()

    async def __call__(self, scope, receive, send):
        await self.proxy(scope, receive, send)


get_proxy_server = cache(ProxyServer)


def start_proxy(guard, target, **options):
    get_proxy_server().proxy = Proxy(guard, target, **options)
    return get_proxy_server().url
