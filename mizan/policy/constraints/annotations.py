"""Converts annotations to the subset of JSON Schema that is needed to locate constraints."""

import builtins
import dataclasses
import inspect
import re
import types
import typing
from collections.abc import Collection, Iterable, Mapping
from inspect import Parameter
from typing import Annotated, Any, Literal, get_args, get_origin

from mizan.core.annotations import (
    UndefinedType,
    evaluate_annotation,
    get_alias_value,
    get_annotations,
    get_module_namespace,
    get_namespace,
    get_signature,
    get_source_text,
    is_alias,
)
from mizan.core.errors import ConstraintError
from mizan.policy.constraints.spec import KEYS, KEYWORD, Constraint

Schema = dict[str, Any]

CLASS_KEYWORD = "x-class"
"""Schema keyword that identifies an object's class among the members of a union."""

_SCALARS = {str: "string", int: "number", float: "number", bool: "boolean", type(None): "null"}
_TYPE_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final", "Unpack")


def build_schema(source: Any) -> Schema:
    """Return the schema of a function's parameters or of a class's fields."""
    builder = _SchemaBuilder()
    schema = (
        builder.convert_type(source, {})
        if isinstance(source, type)
        else builder.convert_function(source)
    )
    return schema | {"$defs": builder.definitions}


class _SchemaBuilder:
    def __init__(self) -> None:
        self.definitions: Schema = {}
        self._local_names: Schema = {}
        self._references: list[object] = []
        """Keeps alive each reference whose `id` is the key of a definition."""

    def convert_function(self, function: Any) -> Schema:
        try:
            parameters = get_signature(function).parameters.values()
        except (TypeError, ValueError):  # a built-in
            return {}
        unwrapped = inspect.unwrap(getattr(function, "func", function))
        namespace = get_namespace(function)
        self._local_names = _get_enclosing_locals(unwrapped)
        schema: Schema = {"properties": {}}
        for parameter in parameters:
            parameter_schema = self._convert_annotated(
                parameter.annotation, [parameter.default], namespace
            )
            if parameter.kind is Parameter.VAR_KEYWORD:
                is_unpacked = re.match(r"\*|[\w.]*Unpack\[", str(parameter.annotation))
                schema |= (
                    {"allOf": [parameter_schema]}
                    if is_unpacked
                    else {"additionalProperties": parameter_schema}
                )
            else:
                is_variadic = parameter.kind is Parameter.VAR_POSITIONAL
                schema["properties"][parameter.name] = (
                    {"items": parameter_schema} if is_variadic else parameter_schema
                )
        return schema

    def _convert_annotated(self, annotation: Any, metadata: list[Any], namespace: Schema) -> Schema:
        schema = self.convert_type(annotation, namespace)
        for item in metadata:
            if isinstance(item, typing.ForwardRef):
                item = self._evaluate(item, namespace)
            if isinstance(get_origin(item) and get_args(item)[0], UndefinedType):
                undefined_type, keywords = get_args(item)[0], get_args(item)[-1]
                mentions = f"{undefined_type.__name__} {keywords}"
                is_constraint = isinstance(keywords, dict) and keywords and keywords.keys() <= KEYS
                if is_constraint or Constraint.__name__ in mentions or KEYWORD in mentions:
                    raise ConstraintError(
                        f"a constraint cannot be read, because of {undefined_type!r}"
                    )
            if item is Constraint:
                raise ConstraintError(
                    "expected an instance such as Constraint(script='ar'), got the class Constraint"
                )
            # Pydantic's Field keeps what is meant for the JSON Schema here.
            extra = getattr(item, "json_schema_extra", None) or item
            extra_keywords = (
                extra
                if isinstance(extra, dict)
                else {KEYWORD: item}
                if isinstance(item, Constraint)
                else {}
            )
            if constraint_keywords := {
                key: extra_keywords[key] for key in extra_keywords if "mtg" in str(key).lower()
            }:
                schema = {} if isinstance(schema.get(CLASS_KEYWORD), UndefinedType) else schema
                type_keyword = {"type": schema["type"]} if "type" in schema else {}
                schema = {**constraint_keywords, "allOf": [schema], **type_keyword}
        return schema

    def convert_type(self, annotation: Any, namespace: Schema) -> Schema:
        if isinstance(annotation, str | typing.ForwardRef):
            # Two references with the same text can hold different evaluated subexpressions.
            self._references.append(annotation)
            key = annotation if isinstance(annotation, str) else id(annotation)
            return self._define_reference(
                (key, id(namespace)),
                lambda: self.convert_type(self._evaluate(annotation, namespace), namespace),
            )
        origin, type_arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            return self._convert_annotated(type_arguments[0], list(type_arguments[1:]), namespace)
        if origin in (typing.Union, types.UnionType):
            return {"anyOf": [self.convert_type(member, namespace) for member in type_arguments]}
        if origin is Literal:
            return {"enum": list(type_arguments)}
        if getattr(origin, "_name", None) in _TYPE_QUALIFIERS:
            return self.convert_type(type_arguments[0], namespace)
        kind = origin or annotation
        if is_alias(kind) or isinstance(kind, typing.NewType):
            _reject_constraints(type_arguments, "a generic alias's parameters")
            return self._define_reference(kind, lambda: self._read_alias(kind))
        if isinstance(kind, UndefinedType) and self._has_constraints(type_arguments, namespace):
            raise ConstraintError(f"a constraint cannot be enforced in {kind!r}: import it")
        return (
            self._convert_class(kind, type_arguments, namespace) if isinstance(kind, type) else {}
        )

    def _read_alias(self, alias: Any) -> Schema:
        try:
            value = getattr(alias, "__supertype__", None) or get_alias_value(alias)
        except Exception as error:
            raise ConstraintError(f"the alias {alias} cannot be read: {error}") from None
        return self.convert_type(value, get_module_namespace(alias))

    def _evaluate(self, annotation: str | typing.ForwardRef, outer_namespace: Schema) -> Any:
        """An annotation that fails is ignored, unless that would drop a constraint."""
        namespace = outer_namespace | self._local_names
        try:
            return evaluate_annotation(annotation, namespace)
        except Exception as error:
            text = str(get_source_text(annotation))
            namespace |= getattr(annotation, "__extra_names__", None) or {}
            parts = [namespace[name] for name in re.findall(r"\w+", text) if name in namespace]
            is_named = Constraint.__name__ in text or KEYWORD in text
            if is_named or self._has_constraints(parts, outer_namespace):
                raise ConstraintError(f"the annotation {text!r} cannot be read: {error}") from None
            return Any

    def _has_constraints(self, annotations: Iterable[Any], namespace: Schema) -> bool:
        schemas = [
            self._convert_annotated(annotation, [annotation], namespace)
            for annotation in annotations
        ]
        seen: set[str] = set()
        while schemas:
            if KEYWORD in (text := repr(schemas.pop())):
                return True
            references = set(re.findall(r"#/\$defs/(-?\d+)", text)) - seen
            schemas += [self.definitions[name] for name in references]
            seen |= references
        return False

    def _convert_class(
        self, cls: Any, type_arguments: tuple[Any, ...], namespace: Schema
    ) -> Schema:
        if cls in _SCALARS:
            return {"type": _SCALARS[cls]}
        if issubclass(cls, Mapping) and not _has_fields(cls):
            _reject_constraints(type_arguments[:-1], "a mapping's keys")
            return {
                "type": "object",
                "additionalProperties": self.convert_type(type_arguments[-1], namespace)
                if type_arguments
                else {},
            }
        if issubclass(cls, tuple) and (fields := getattr(cls, "_fields", None)):
            field_annotations = get_annotations(cls)
            return self._define_reference(
                cls,
                lambda: self._convert_tuple(
                    [field_annotations.get(name) for name in fields], get_module_namespace(cls)
                ),
            )
        if issubclass(cls, tuple) and type_arguments and type_arguments[-1] is not ...:
            return self._convert_tuple(type_arguments, namespace)
        if _has_fields(cls):
            _reject_constraints(type_arguments, "a generic class's parameters")
            return self._define_reference(cls, lambda: self._convert_fields(cls))
        if cls is Iterable or (issubclass(cls, Collection) and not issubclass(cls, str | bytes)):
            return {
                "type": "array",
                "items": self.convert_type(type_arguments[0], namespace) if type_arguments else {},
            }
        _reject_constraints(type_arguments, f"the parameters of {cls.__name__}")
        return {} if cls in (Parameter.empty, object, Any) else {CLASS_KEYWORD: cls}

    def _convert_tuple(self, members: Iterable[Any], namespace: Schema) -> Schema:
        return {
            "type": "array",
            "prefixItems": [self.convert_type(member, namespace) for member in members],
        }

    def _define_reference(self, key: object, build: Any) -> Schema:
        """Store the schema in `definitions` and return a `$ref`, since a type can be recursive."""
        name = str(hash(key))
        if name not in self.definitions:
            self.definitions[name] = {}
            self.definitions[name] = build()
        return {"$ref": f"#/$defs/{name}"}

    def _convert_fields(self, cls: Any) -> Schema:
        properties, required = {}, []
        if (model_fields := getattr(cls, "__pydantic_fields__", None)) is not None:
            for name, field in model_fields.items():
                metadata = [*field.metadata, field]
                properties[name] = self._convert_annotated(
                    field.annotation, metadata, get_module_namespace(cls)
                )
                if isinstance(
                    alias := field.validation_alias, str
                ):  # the key used when a mapping is passed
                    properties.setdefault(alias, properties[name])
                required += [name] * (field.is_required() and alias is None)
            if getattr(cls, "__pydantic_root_model__", False):  # it may be passed as its root value
                return {"allOf": [properties["root"], {"properties": properties}]}
        else:
            for base in reversed(cls.__mro__):
                for name, annotation in get_annotations(base).items():
                    properties[name] = self._convert_annotated(
                        annotation, [vars(base).get(name)], get_module_namespace(base)
                    )
            required = list(getattr(cls, "__required_keys__", ()))
        class_keyword = {} if issubclass(cls, dict) else {CLASS_KEYWORD: cls}
        return {"type": "object", "properties": properties, "required": required, **class_keyword}


def _has_fields(cls: Any) -> bool:
    is_typed_dict = hasattr(cls, "__required_keys__")
    return is_typed_dict or hasattr(cls, "__pydantic_fields__") or dataclasses.is_dataclass(cls)


def _reject_constraints(annotations: Iterable[Any], description: str) -> None:
    for annotation in annotations:
        if isinstance(annotation, Constraint) or (
            not get_args(annotation) and KEYWORD in str(annotation)
        ):
            raise ConstraintError(f"a constraint cannot be enforced in {description}")
        _reject_constraints(
            annotation if isinstance(annotation, list) else get_args(annotation), description
        )


def _get_enclosing_locals(function: Any) -> Schema:
    """Return the locals of the scope that defines `function`, if that scope is still running."""
    code, frame = getattr(function, "__code__", None), inspect.currentframe()
    while code is not None and frame is not None and "." in code.co_qualname:
        if any(constant is code for constant in frame.f_code.co_consts):
            # A method named `list` or `dict` does not hide the type in an annotation.
            return {
                name: value
                for name, value in frame.f_locals.items()
                if not (inspect.isfunction(value) and hasattr(builtins, name))
            }
        frame = frame.f_back
    return {}
