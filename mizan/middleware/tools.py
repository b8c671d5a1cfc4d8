"""A tool's definition, and the scan of its descriptor, which each guard makes once."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from mizan.core.arguments import build_invalid_arguments_refusal
from mizan.core.decision import Decision
from mizan.engine.call import Call
from mizan.engine.guard import Guard
from mizan.middleware.arguments import apply_schema, check_required_arguments, coerce_numbers

_CACHE_SIZE = 8192
_scans: WeakKeyDictionary[Guard, dict[tuple[Any, ...], tuple[object, Decision | None]]]
_scans = WeakKeyDictionary()


class ToolSpec(NamedTuple):
    """A tool, as the model is shown it.

    Attributes:
        name: The name that the model calls and that rules match.
        description: The text that tells the model what the tool does.
        schema: The JSON Schema of the arguments, or a Pydantic model class.
        function: The callable that runs. Mizan reads its constraints and its `@receipt_tool`.
    """

    name: str
    description: str | None = None
    schema: Any = None
    function: object = None

    def build_validated_call(
        self, arguments: Mapping[str, Any], call_id: str | None = None
    ) -> Call:
        """Return a call with `arguments`, which the framework has already validated."""
        name, description, schema, function = self
        return Call(
            name, arguments, call_id, function=function, schemas=(schema,), description=description
        )

    def parse_call(self, arguments: object, call_id: str | None = None) -> Call:
        """Return a call for the `arguments` that the model sent, if `schema` is a JSON Schema.

        The call's `args` have the schema's numeric types and defaults, so pass those to the tool.
        If `arguments` do not match the schema, the guard refuses the call.
        """
        if not isinstance(self.schema, Mapping):
            raise TypeError(f"`schema` must be a JSON Schema, got {type(self.schema).__name__}")
        try:
            if not isinstance(arguments, Mapping):
                raise ValueError("The arguments must be a JSON object.")
            args, problem = apply_schema(coerce_numbers(dict(arguments), self.schema), self.schema)
        except (ValueError, RecursionError) as error:
            return self.build_invalid_call(arguments, error, call_id)
        call = self.build_validated_call(args, call_id)
        call.problem = check_required_arguments(args, self.schema) if problem is None else problem
        return call

    def build_invalid_call(
        self, arguments: object, error: Exception, call_id: str | None = None
    ) -> Call:
        """Return a call that the guard refuses and records, for `arguments` that raised `error`."""
        call = self.build_validated_call(
            arguments if isinstance(arguments, Mapping) else {"input": arguments}, call_id
        )
        call.problem = build_invalid_arguments_refusal(error)
        return call


def scan_tool(guard: Guard, tool: ToolSpec) -> Decision | None:
    """Return the refusal for `tool` if its descriptor is poisoned."""
    # This saves converting a model class to JSON. The guard has its own cache, by content.
    scans, key = _scans.setdefault(guard, {}), _build_cache_key(tool)
    if (scan := scans.get(key)) is None:
        if len(scans) >= _CACHE_SIZE:
            scans.clear()
        schema = _convert_to_json_schema(tool.schema)
        descriptor = {"name": tool.name, "description": tool.description, "inputSchema": schema}
        # The schema is kept alive, so that no other object can take its id.
        scan = scans[key] = tool.schema, guard.pipeline.scan_descriptor(descriptor)
    return scan[1]


def is_scanned(guard: Guard, tool: ToolSpec) -> bool:
    return _build_cache_key(tool) in _scans.get(guard, ())


def _build_cache_key(tool: ToolSpec) -> tuple[object, ...]:
    return tool.name, tool.description, id(tool.schema)


def _convert_to_json_schema(schema: Any) -> Any:
    if schema is None or isinstance(schema, Mapping):
        return schema
    try:
        return schema.model_json_schema()
    except Exception:  # it has injected fields, which have no JSON form
        fields = getattr(schema, "model_fields", {})
        return {"properties": {name: {"description": fields[name].description} for name in fields}}
