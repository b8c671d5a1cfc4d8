"""One `x-mtg` block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from mizan.core.errors import ConstraintError
from mizan.core.formatting import suggest_spelling

KEYWORD = "x-mtg"

MorphologicalSlot = Literal["action_verb", "deverbal_noun", "inflected_request_form"]
SlotType = Literal[
    "free_text", "named_entity", "temporal", "numeric", "identifier", MorphologicalSlot
]
Script = Literal["any", "ar", "latn", "he", "fa", "mixed"]
Contract = Literal["script_match", "dialect_preserve", "no_surface_corruption", "root_preserve"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Constraint:
    """An `x-mtg` constraint on a text argument, as in `Annotated[str, Constraint(script="ar")]`.

    docs/constraints.md describes each key in full.

    Args:
        slot_type: The kind of text. A morphological slot type enables the morphology checks.
        script: The script that the text must be written in.
        dialect_expected: The expected variety of Arabic.
        dialect_enforcement: "advisory" records another dialect, "strict" refuses one that is
            detected with confidence, and "preserve" adds the "dialect_preserve" contract.
        transliteration_allowed: Whether Arabic may be written in Latin letters.
        morphologically_productive: Enables the morphology checks for any `slot_type`.
        canonical_form_required: Whether to refuse text that has no canonical form.
        canonicalization: The canonical form to derive.
        mode: "enforced" refuses every violating attempt, "reconciled" only the first, and
            "advisory" none.
        post_call_contract: The properties of the text that the tool's result must preserve.

    Raises:
        ConstraintError: A value has the wrong type or is not one of its key's choices.
    """

    slot_type: SlotType = "free_text"
    script: Script = "any"
    dialect_expected: Literal["any", "msa", "gulf", "egy", "lev", "maghrebi"] = "any"
    dialect_enforcement: Literal["advisory", "preserve", "strict"] = "advisory"
    transliteration_allowed: bool = True
    morphologically_productive: bool = False
    canonical_form_required: bool = False
    canonicalization: Literal["none", "normalized", "lemma", "root_pattern"] = "none"
    mode: Literal["enforced", "reconciled", "advisory"] = "enforced"
    post_call_contract: Sequence[Contract] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is bool and not isinstance(value, bool):
                raise ConstraintError(f"must be true or false, not {value!r}", (field.name,))
            if isinstance(field.default, str):
                _validate_choice(value, get_args(field.type), field.name)
        declared = self.post_call_contract
        contracts = tuple(declared) if isinstance(declared, list | tuple) else (declared,)
        for contract in contracts:
            _validate_choice(contract, get_args(Contract), "post_call_contract")
        object.__setattr__(self, "post_call_contract", contracts)

    @property
    def has_morphology(self) -> bool:
        return self.morphologically_productive or self.slot_type in get_args(MorphologicalSlot)

    @property
    def contracts(self) -> tuple[Contract, ...]:
        implied = ("dialect_preserve",) * (self.dialect_enforcement == "preserve")
        return tuple(dict.fromkeys((*self.post_call_contract, *implied)))  # type: ignore[arg-type]


KEYS = frozenset(field.name for field in fields(Constraint))


def _validate_choice(value: object, choices: Sequence[str], key: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ConstraintError(f"{value!r} is not known. {suggest_spelling(value, choices)}", (key,))


def read_constraint(block: Any) -> Constraint:
    if isinstance(block, Constraint):
        return block
    if not isinstance(block, Mapping):
        raise ConstraintError(
            f"must be a mapping, such as {{script: ar}}, got {type(block).__name__}"
        )
    for key in block:
        if key not in KEYS:
            raise ConstraintError(f"unknown key. {suggest_spelling(key, KEYS)}", (str(key),))
    return Constraint(**block)
