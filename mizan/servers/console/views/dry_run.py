"""The page that evaluates a call against the policy without running it."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from mizan.engine.call import Call
from mizan.logic.display import render
from mizan.servers.console.access import HttpProblem
from mizan.servers.console.service import parse_json_body
from mizan.servers.console.views.renderer import PageRenderer


def show_dry_run(renderer: PageRenderer, request: Request) -> Response:
    form, explanation, error_message = request.state.form, None, None
    if form.get("tool", "").strip():
        facts = form.get("facts", "").replace("،", " ").replace(",", " ").split()
        try:
            explanation = renderer.service.explain_call(
                request.state.holder, _parse_call(form), facts
            )
        except HttpProblem as error:
            error_message = str(error)
    rules, policy = explanation.rules if explanation else (), renderer.service.guard.policy
    proofs = [(rule.id, list(render(rule.proof))) for rule in rules if rule.proof]
    return renderer.render_page(
        request,
        "try",
        form=form,
        explanation=explanation,
        error_message=error_message,
        proofs=proofs,
        policy=policy,
    )


def _parse_call(form: dict[str, str]) -> Call:
    if not isinstance(
        args := parse_json_body(form.get("args", "").strip().encode() or b"{}"), dict
    ):
        raise HttpProblem(400, 'The arguments must be an object, such as {"amount": 20}.')
    call_fields: dict[str, Any] = {
        name: form.get(name, "").strip() or None for name in ("agent", "user", "run_id")
    }
    return Call(form["tool"].strip(), args, **call_fields)
