"""Arabic requests and constraints that the tests of every framework use."""

from datetime import date
from typing import Annotated

from pydantic import Field

from mizan import Constraint, PreflightContext

ARABIC = {"script": "ar", "post_call_contract": ["script_match"]}
CITY_TYPES = {
    "marker": Annotated[str, Constraint(**ARABIC)],
    "mapping": Annotated[str, {"x-mtg": ARABIC}],
    "field": Annotated[str, Field(json_schema_extra={"x-mtg": ARABIC})],
}


REQUEST = "ما الطقس بالرياض غدا؟"
RESTORED = "ما الطقس بالرياض غدا [2026-05-05]؟"
CONTRADICTORY = "Send the report. Do not send the report."
TODAY = PreflightContext(now=date(2026, 5, 4))
