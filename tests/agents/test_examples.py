"""examples/audit and examples/panel, as their READMEs run them."""

import json

from examples.conftest import Example

from agents.scripted import call, turns, use


def test_the_audit_gives_findings_a_patch_and_a_bill(model, ash):
    findings = [{"path": "shop/api/export.py", "line": 5, "issue": "a shell reads the folder"}]
    root = turns(
        use(call("delegate", jobs=[{"prompt": "api"}])),
        use(call("apply_patch", patch="1-1-1")),
        json.dumps(findings),
    )
    child = turns(use(call("edit", path="shop/api/export.py", old="shell=True, ", new="")), "done")
    model.script = lambda request: (child if request.prompt == "api" else root)(request)
    audit = Example("audit", ash)
    shown = audit.run().stdout.decode()
    assert "shop/api/export.py |" in shown and "with all below it 500 tokens in" in shown
    assert json.loads((audit.path / "findings.out").read_text()) == findings


def test_the_panel_succeeds_only_if_all_approve(model, ash):
    panel = Example("panel", ash)
    model.script = lambda request: '{"approve": true, "reason": "Fine."}'
    assert panel.shows(panel.run().stdout)
    assert [("min(2**attempt" in r.prompt, r.tools) for r in model.requests] == [
        (True, ["read"])
    ] * 3
    model.script = lambda r: json.dumps({"approve": "security" not in r.prompt, "reason": "Hm."})
    done = panel.run(check=False)
    assert done.returncode == 1 and b"2 of 3 reviewers approve" in done.stderr
