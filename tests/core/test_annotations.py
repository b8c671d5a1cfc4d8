"""Annotations that refer to undefined names, quoted or deferred (PEP 649)."""

import sys
import types

import pytest

from mizan import Blocked, ConstraintError
from tests.helpers import payload

PRELUDE = """
import xml
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Optional, TypedDict
from mizan import Constraint, receipt_tool

Arabic = Annotated[str, Constraint(script="ar")]
"""
DEFERRED = pytest.mark.skipif(sys.version_info < (3, 14), reason="PEP 649 needs Python 3.14")


@pytest.fixture(
    params=[
        pytest.param("", id="deferred", marks=DEFERRED),
        pytest.param("from __future__ import annotations", id="quoted"),
    ]
)
def load_module(request, guard, monkeypatch):
    def load_module(source):
        module = types.ModuleType("annotated_tools")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        module.guard = guard
        exec(request.param + PRELUDE + source, vars(module))
        return module

    return load_module


@pytest.mark.parametrize(
    "annotation",
    [
        "Decimal",
        "Decimal | None",
        "list[Decimal]",
        "decimal.Decimal",
        "xml.undefined.Document",
        "Annotated[int, Field(gt=0)]",
        "Page[int]",
        "tuple[*Shape]",
        "Literal[*CITIES]",
    ],
)
def test_undefined_name_keeps_other_constraints(annotation, load_module):
    book = load_module(f"""
@receipt_tool(guard=guard)
def book(city: Arabic, other: {annotation} = None) -> {annotation}:
    return "booked"
""").book
    assert book("الرياض") == "booked"
    with pytest.raises(Blocked):
        book("Riyadh")


@pytest.mark.parametrize(
    "annotation",
    [
        "Decimal | Arabic",
        "Arabic | Decimal | None",
        "Annotated[Name, Constraint(script='ar')]",
        "Annotated[Arabic, Field(min_length=1)]",
        "Optional[Annotated[Name, Constraint(script='ar'), Field(gt=0)]]",
    ],
)
def test_constraint_beside_undefined_name_is_never_dropped(annotation, load_module):
    with pytest.raises(Blocked, match="SCRIPT_VIOLATION"):
        load_module(f"""
@receipt_tool(guard=guard)
def book(city: {annotation}):
    return "booked"
book("Riyadh")
""")


@pytest.mark.parametrize(
    "annotation",
    [
        "Annotated[str, mizan.Constraint(script='ar')]",
        "Annotated[str, Rule(script='ar')]",
        "Annotated[str, Constraint(script=SCRIPT)]",
        "tuple[Arabic, xml.undefined.Document]",
        "Page[Order]",
    ],
)
def test_unreadable_constraint_is_an_error(annotation, load_module):
    with pytest.raises(ConstraintError):
        load_module(f"""
@dataclass
class Order:
    city: Arabic

@receipt_tool(guard=guard)
def book(city: {annotation}): ...
""")


def test_standard_generic_imported_only_for_type_checking(load_module):
    module = load_module("""
@dataclass
class Order:
    city: Arabic

@receipt_tool(guard=guard)
def ship(orders: Sequence[Order]): ...
""")
    module.ship([module.Order("جدة")])
    with pytest.raises(Blocked):
        module.ship([module.Order("Jeddah")])


def test_names_in_class_and_function_scope(load_module):
    module = load_module("""
class Agency:
    City = Arabic

    @receipt_tool(guard=guard)
    def book(self, city: City): ...

def ship(name):
    City = Arabic

    @dataclass
    class Order:
        city: City

    @receipt_tool(guard=guard)
    def ship_order(order: Order): ...

    ship_order(Order(name))
""")
    for tool in (module.Agency().book, module.ship):
        tool("جدة")
        with pytest.raises(Blocked):
            tool("Jeddah")


def test_method_annotated_with_own_class(load_module):
    account = load_module("""
class Account:
    @receipt_tool(guard=guard)
    def merge(self, other: Account | None = None) -> Account:
        return "merged"
""").Account()
    assert account.merge() == "merged"


@pytest.mark.parametrize(
    "header", ["@dataclass\nclass Order", "class Order(TypedDict)", "class Order(NamedTuple)"]
)
def test_field_with_undefined_name(header, load_module):
    module = load_module(f"""
{header}:
    total: Decimal | int
    city: Arabic

@receipt_tool(guard=guard)
def ship(order: Order):
    return "shipped"
""")
    assert module.ship(module.Order(total=1, city="جدة")) == "shipped"
    with pytest.raises(Blocked):
        module.ship(module.Order(total=1, city="Jeddah"))


def test_class_defined_after_the_tool(load_module):
    module = load_module("""
@receipt_tool(guard=guard)
def ship(order: Order): ...

@dataclass
class Order:
    city: Arabic
""")
    with pytest.raises(Blocked):
        module.ship(module.Order("Jeddah"))


@DEFERRED
def test_type_alias_with_undefined_name(load_module):
    pay = load_module("""
type Money = Decimal | int

@receipt_tool(guard=guard)
def pay(amount: Money):
    return "paid"
""").pay
    assert pay(1) == "paid"


@pytest.mark.parametrize(
    ("adapter", "annotation"),
    [
        ("openai", "RunContextWrapper[Shop]"),
        ("openai", "Annotated[ToolContext, 'doc']"),
        ("openai", "RunContextWrapper[Shop] | None"),
        ("openai", "ShopContext[Shop]"),
        ("langgraph", "ToolRuntime"),
        ("langgraph", "Annotated[dict, InjectedState('shop')]"),
        ("langgraph", "Optional[RunnableConfig]"),
        ("langgraph", "Annotated[dict, InjectedState]"),
    ],
)
def test_undefined_context_type_is_not_recorded(adapter, annotation, load_module, guard):
    module = load_module(f"""
from mizan.adapters.{adapter} import receipt_tool

class RunContextWrapper[T]: ...
class ShopContext[T](RunContextWrapper[T]): ...

@receipt_tool(guard=guard)
def refund(context: {annotation}, amount: InjectedDose): ...
""")
    module.refund({"password": "secret"}, 5)
    assert payload(guard, module.refund.last_receipt)[0] == {"amount": 5}


def test_method_named_after_a_builtin_does_not_hide_the_type(load_module):
    source = """
class Tools:
    def list(self): ...

    @receipt_tool(guard=guard)
    def greet(self, names: "list[Arabic]"):
        return "ran"
"""
    tools = load_module(source).Tools()
    assert tools.greet(["نورة"]) == "ran"
    with pytest.raises(Blocked, match="Arabic script"):
        tools.greet(["abc"])
