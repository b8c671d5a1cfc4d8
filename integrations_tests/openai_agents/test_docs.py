from pathlib import Path

from agents import RunConfig, Runner, RunState

from integrations_tests.openai_agents.scripted import ScriptedModel, build_call
from tests.manual import ROOT, list_page_programs


def test_manual_snippets_run(monkeypatch, capsys):
    original_run_sync = Runner.run_sync

    def run_scripted(agent, input, **options):
        refund = build_call("refund", {"order_id": "A-17", "amount": 9000})
        model = ScriptedModel() if isinstance(input, RunState) else ScriptedModel(refund)
        return original_run_sync(agent, input, **options, run_config=RunConfig(model=model))

    monkeypatch.setattr(Runner, "run_sync", run_scripted)
    Path("mizan.yaml").write_text((ROOT / "examples/mizan.yaml").read_text())
    namespace = {}
    for snippet in list_page_programs("openai.md"):
        exec(snippet, namespace)
    assert capsys.readouterr().out == "refund blocked\n"
    assert len(list(namespace["guard"].receipts("chat-42"))) == 1
    assert namespace["hold_guard"].approvals.get(namespace["approval_ids"][0]).status == "spent"
