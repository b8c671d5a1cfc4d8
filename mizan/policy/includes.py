"""Merges a policy with the files that it includes, into one `Source`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mizan.core import limits
from mizan.core.decision import STRICTNESS
from mizan.core.errors import PolicyError
from mizan.policy.fields import FieldReader
from mizan.policy.source import Location, Source

type SourceReader = Callable[[Path], Source]

_LIST_KEYS = ("rules", "limits", "axioms", "approvable", "declarable", "extensions")
_MAPPING_KEYS = ("vars", "tools", "accept_findings")


def resolve_includes(source: Source, path: Path | None, read_source: SourceReader) -> Source:
    """Return `source` merged with every file that it includes, directly or not.

    Args:
        source: The main policy.
        path: Its file. Without one, `include` is relative to the working directory.
        read_source: Reads and parses one file.

    Raises:
        PolicyError: A file cannot be read, the files form a cycle, or two of them conflict.
    """
    if not isinstance(source.data, Mapping) or "include" not in source.data:
        return source
    merger = _Merger(source, read_source)
    if "default" not in source.data:
        merger.data["default"] = "block"  # so that an included file cannot open every tool
    merger.add_file(source, path, () if path is None else (path.resolve(),))
    return replace(
        source, data=merger.data, origins=merger.origins, included_paths=tuple(merger.paths)
    )


class _Merger:
    def __init__(self, main: Source, read_source: SourceReader) -> None:
        self.data: dict[str, Any] = {}
        self.origins: dict[Location, tuple[Source, Location]] = {}
        self.paths: list[Path] = []
        self._main, self._read_source = main, read_source
        self._resolved_paths: set[Path] = set()

    def add_file(self, source: Source, path: Path | None, ancestors: tuple[Path, ...]) -> None:
        reader = FieldReader(source)
        if not isinstance(source.data, Mapping):
            raise reader.build_type_error((), "must be a mapping", source.data)
        for key, value in source.data.items():
            if key != "include":
                self._merge_key(reader, key, value)
        directory = Path.cwd() if path is None else path.resolve().parent
        for name, location in reader.read_texts(source.data.get("include") or [], ("include",)):
            try:
                resolved = (included := directory / Path(name).expanduser()).resolve()
            except (RuntimeError, ValueError) as error:
                raise source.build_error(location, f"is not a valid path: {error}") from None
            if resolved in ancestors:
                raise source.build_error(location, f"{name} includes this file, which is a cycle")
            if resolved in self._resolved_paths:
                continue  # two files may include the same third one
            if len(self.paths) >= limits.INCLUDED_FILES:
                problem = f"a policy can include at most {limits.INCLUDED_FILES} files"
                raise source.build_error(location, problem)
            self._resolved_paths.add(resolved)
            self.paths.append(included)
            try:
                included_source = self._read_source(included)
            except PolicyError as error:
                raise source.build_error(location, str(error)) from None
            self.add_file(included_source, included, (*ancestors, resolved))

    def _merge_key(self, reader: FieldReader, key: str, value: Any) -> None:
        source = reader.source
        if value is None and key in (*_LIST_KEYS, *_MAPPING_KEYS):
            return
        if key in _LIST_KEYS:
            is_list = isinstance(value, list | tuple)
            if key in ("rules", "limits") and not is_list:
                raise reader.build_type_error((key,), "must be a list", value)
            items = self.data.setdefault(key, [])
            for index, item in enumerate(value if is_list else [value]):
                self.origins[key, len(items)] = source, (key, index) if is_list else (key,)
                items.append(item)
        elif key in _MAPPING_KEYS:
            if not isinstance(value, Mapping):
                raise reader.build_type_error((key,), "must be a mapping", value)
            for name, item in value.items():
                self._set_once(self.data.setdefault(key, {}), source, (key, name), item)
        elif key == "default":
            action = reader.read_choice(value, (key,), STRICTNESS)
            self.data[key] = max(action, self.data.get(key, action), key=STRICTNESS.__getitem__)
        elif key == "mode" and source is not self._main:
            mode = reader.read_choice(value, (key,), ("enforce", "shadow"))
            main_mode = str(self.data.get(key, "enforce")).strip().lower()
            if mode != main_mode:
                problem = f"is {mode}, but that of {self._main.name} is {main_mode}"
                raise source.build_error((key,), problem)
        else:
            self._set_once(self.data, source, (key,), value)

    def _set_once(
        self, target: dict[Any, Any], source: Source, location: Location, value: object
    ) -> None:
        """Neither file may override the other, since that could weaken its rules."""
        first_source, _ = self.origins.setdefault(location, (source, location))
        first_value = target.setdefault(location[-1], value)
        if first_value != value or isinstance(first_value, bool) != isinstance(value, bool):
            problem = f"has a different value in {first_source.name}; define it in one file"
            raise source.build_error(location, problem)
