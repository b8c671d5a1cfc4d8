"""Renders the public API as text, and compares it with a snapshot."""

import difflib
import inspect
from importlib import import_module
from pathlib import Path
from typing import get_origin


def describe_module(name, *names):
    module = import_module(name)
    yield name
    for export in sorted(names or module.__all__):
        yield from describe_value(export, getattr(module, export))


def describe_value(name, value):
    value = None if get_origin(value) else value  # an alias of a type
    yield f"  {name}{_format_signature(value)}"
    if inspect.isclass(value):
        mizan_bases = [base for base in value.__mro__ if base.__module__.startswith("mizan")]
        if issubclass(value, Exception):
            yield f"    extends {value.__base__.__name__}"
            mizan_bases = mizan_bases[:1]
        members = {n for base in mizan_bases for n in (*vars(base), *inspect.get_annotations(base))}
        for member in sorted(n for n in members if not n.startswith("_")):
            attribute = getattr(value, member, None)
            signature = _format_signature(attribute) if inspect.isroutine(attribute) else ""
            yield f"    .{member}{signature}"


def _format_signature(value):
    """Format without annotations, whose text differs between Python versions."""
    if inspect.isclass(value) and issubclass(value, dict | Exception):
        value = inspect.isfunction(value.__init__) and value.__init__
    if not callable(value):
        return ""
    parameters = inspect.signature(value).parameters.values()
    unannotated = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return ("", " async")[inspect.iscoroutinefunction(value)] + str(inspect.Signature(unannotated))


def assert_unchanged(snapshot, lines):
    actual_path = Path(snapshot.name).absolute()
    actual_path.write_text("".join(f"{line}\n" for line in lines))
    expected, actual = (path.read_text().splitlines() for path in (snapshot, actual_path))
    if changes := "\n".join(difflib.unified_diff(expected, actual, "before", "now", lineterm="")):
        raise AssertionError(
            f"The public names have changed:\n{changes}\n\n"
            f"If this is intended, update the changelog and run: cp {actual_path} {snapshot}"
        )
