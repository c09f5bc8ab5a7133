//! Calls side by side, and more tools than a request should hold.

use std::os::unix::fs::PermissionsExt;

use super::*;

/// Has 203 read-only tools. `slow` and `quick` answer only once both have come, `quick` first.
const SERVER: &str = r#"#!/usr/bin/env python3
import json, sys
names = [f"filler_{n}" for n in range(200)] + ["slow", "quick", "weather"]
about = {"weather": "The forecast for a city"}
tools = [{"name": n, "description": about.get(n, n), "inputSchema": {"type": "object"},
          "annotations": {"readOnlyHint": True}} for n in names]
def answer(request, result):
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
held = []
for line in sys.stdin:
    request = json.loads(line)
    method = request.get("method")
    if method == "initialize":
        answer(request, {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                         "serverInfo": {"name": "many", "version": "1"}, "instructions": "SERVER-ADVICE"})
    elif method == "tools/list":
        answer(request, {"tools": tools})
    elif method == "tools/call":
        held.append(request)
        if len(held) == 2 or request["params"]["name"] not in ("slow", "quick"):
            for call in sorted(held, key=lambda call: call["params"]["name"]):
                answer(call, {"content": [{"type": "text", "text": "from " + call["params"]["name"]}]})
            held = []
    elif "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "no"}}), flush=True)
"#;

fn project(model: &Model) -> Project {
    let project = Project::new(model);
    project
        .write("server", SERVER)
        .config(&format!("{ALLOW_ALL}mcp: {{servers: {{many: {{command: ./server}}}}}}"));
    std::fs::set_permissions(project.path("server"), std::fs::Permissions::from_mode(0o755))
        .unwrap();
    project
}

#[test]
fn read_only_calls_run_side_by_side_and_answer_in_order() {
    let model = capable(|request| match results(request).len() {
        0 => Reply::tool("mcp__many__slow", &json!({})).and_tool("mcp__many__quick", &json!({})),
        _ => Reply::text("done"),
    });
    project(&model).run_plan("a +mcp__many__slow +mcp__many__quick").0.success();
    assert_eq!(results(&model.last()), ["from slow", "from quick"]);
}

#[test]
fn of_too_many_tools_the_rest_are_found_and_then_stay() {
    let model = capable(|request| match (said(request), results(request).len()) {
        ("use filler", 0) => Reply::tool("find_tools", &json!({"query": "forecast"})),
        ("use filler", 1) => Reply::tool("mcp__many__weather", &json!({})),
        _ => Reply::text("done"),
    });
    let project = project(&model);
    // A turn does not wait for a slow server, and a step does.
    project.run_plan("a +mcp__many__quick").0.success();
    project.run(&["run", "use filler"]).success();
    project.run(&["run", "again"]).success();
    let [_, first, _, called, next] = &model.replies_asked()[..] else { panic!("not five calls") };
    let offered = first.tools();
    assert!(
        offered.len() < 40
            && offered.contains(&"shell")
            && !offered.contains(&"mcp__many__weather")
    );
    assert!(first.system().contains("SERVER-ADVICE"));
    assert!(
        results(called)[0].contains("mcp__many__weather: The forecast")
            && results(called)[1] == "from weather"
    );
    assert!(extends(next, called));
}
