//! A night's work from end to end: a request, a trial, a closed terminal, an outage, and the morning.

use std::sync::Once;

use serde_json::json;

use crate::support::plans::step;
use crate::support::routing::{self, Route};
use crate::support::system::has_bubblewrap;
use crate::support::terminal::ESC;
use crate::support::{Gate, Model, Project, Reply, Request, wait_until};

const MODULES: usize = 24;
const STUBBORN: [&str; 2] = ["src/m07", "src/m15"];

fn module(request: &Request) -> Option<String> {
    let brief =
        request.contents("user").into_iter().find_map(|it| it.split_once("Your step:\nPort "))?;
    Some(brief.1[..7].to_owned())
}

fn model(night: Gate) -> Model {
    let quota = Once::new();
    let script = move |request: &Request| {
        let Some(path) = module(request) else {
            let steps = json!([
                {"id": "files", "run": "git grep -l old_api -- src"},
                {"id": "port", "depends_on": ["files"], "for_each": "steps.files.lines", "isolate": true,
                 "description": "Port {{ item }}", "tools": ["edit_file"], "attempts": 2, "check": "sh test \"$ITEM\""},
            ]);
            return Reply::tool("plan", &json!({"goal": "Port every module", "steps": steps}));
        };
        let edit = |old, new| {
            Reply::tool("edit_file", &json!({"path": path, "old_string": old, "new_string": new}))
        };
        let mut reply = match (request.tool_results().len(), request.contains("HINT")) {
            (0, _) => edit("old_api", "new_api"),
            (1, true) => edit("legacy", "modern"),
            _ => Reply::text("Ported."),
        };
        if path == "src/m12" {
            quota.call_once(|| {
                reply = Reply::error(429, "insufficient_quota").header("retry-after", "1");
            });
        }
        if step(request).is_empty() || &*path < "src/m03" { reply } else { reply.after(&night) }
    };
    routing::model(|_| Route::direct(), script).capable()
}

#[test]
fn a_fan_out_is_tried_left_overnight_and_put_right_in_the_morning() {
    if !has_bubblewrap() {
        return;
    }
    let night = Gate::new();
    let model = model(night.clone());
    let mut project = Project::new(&model);
    for path in (0..MODULES).map(|number| format!("src/m{number:02}")) {
        let style = if STUBBORN.contains(&&*path) { "legacy" } else { "plain" };
        project.write(path, format!("old_api\n{style}\n"));
    }
    project.write("test", "grep -q new_api $1 && ! grep legacy $1").commit_all();
    project.flags.push("--auto".into());

    let mut evening = project.console(140, 50);
    evening.send("Port every module under src/ to the new API").wait_for("The trial has ended");
    let trial = evening.press("\x0f").wait_for("+new_api");
    assert!(
        trial.contains("The other 21 items should take about") && trial.contains("3 files +3 −3"),
        "{trial}"
    );
    evening.press("y");
    model.wait_for_live(8);
    drop(evening);
    night.open();
    wait_until("the plan's end", || project.events_of("plan_failed").len() == 1);
    assert_eq!(project.by_hand("git grep -l old_api -- src | xargs"), STUBBORN.join(" ") + "\n");

    let id = project.plans()[0]["plan_id"].as_str().unwrap().to_owned();
    let mut morning = project.console(140, 50);
    let summary = morning.wait_for("Summary");
    for part in ["1 failed", "2× its check failed 2 times: legacy", "src/m07", "src/m15", "tokens"]
    {
        assert!(summary.contains(part), "no {part:?} in\n{summary}");
    }
    morning.press(ESC).wait_without("Summary");
    morning.send(&format!("/undo {id} port --item src/m03")).wait_for("restore  src/m03");
    morning.press("\r").wait_for("undid plan");
    let asked = model.requests().len();
    morning.send(&format!("/plan tell {id} HINT"));
    wait_until("the plan's end", || project.events_of("plan_completed").len() == 1);
    let again: std::collections::BTreeSet<_> =
        model.requests()[asked..].iter().filter_map(module).collect();
    assert_eq!(Vec::from_iter(again), STUBBORN);
    assert_eq!(project.by_hand("git grep -lE 'old_api|legacy' -- src"), "src/m03\n");
    assert_eq!(project.events_of("question_asked").len(), 1);
}
