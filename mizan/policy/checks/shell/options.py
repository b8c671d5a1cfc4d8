"""Parses a command's arguments into options and operands."""

from collections.abc import Collection


class Options:
    """`value_options` take a value. `stop_at_operand` ends option parsing at the first operand."""

    def __init__(
        self, words: list[str], value_options: Collection[str] = (), stop_at_operand: bool = False
    ) -> None:
        self.flags: set[str] = set()
        self.values: list[tuple[str, str]] = []
        self.operands: list[str] = []
        remaining = iter(words)
        for word in remaining:
            if word == "--":
                self.operands += remaining
            elif word[:1] != "-" or word == "-":
                self.operands.append(word)
                if stop_at_operand:
                    self.operands += remaining
            elif word[1] == "-" or word in value_options:
                name, equals, value = word.partition("=")
                self.flags.add(name)
                if equals or name in value_options:
                    self.values.append((name, value if equals else next(remaining, "")))
            else:
                for value_start, letter in enumerate(word[1:], 2):
                    self.flags.add(name := f"-{letter}")
                    if name in value_options:
                        self.values.append((name, word[value_start:] or next(remaining, "")))
                        break

    def has_any(self, *names: str) -> bool:
        """Also matches an abbreviated long option, as GNU programs do."""
        if not self.flags.isdisjoint(names):
            return True
        long_flags = [flag for flag in self.flags if len(flag) > 2 and flag[1] == "-"]
        return any(name.startswith(flag) for flag in long_flags for name in names)

    def get_values(self, *names: str) -> list[str]:
        return [value for name, value in self.values if name in names]
