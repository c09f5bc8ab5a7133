//! Who does the work, as the reply itself decides.

use serde_json::json;

use super::*;
use crate::support::Gate;
use crate::support::plans::{output, step};

fn two_steps() -> Value {
    json!({"goal": "Compare", "steps": [
        {"id": "a", "description": "a", "tools": [], "skill": null, "model": ""},
        {"id": "b", "description": "b", "depends_on": ["a"]},
    ]})
}

#[test]
fn the_tier_follows_the_reported_size_unless_it_is_set() {
    let sized = |size: &str| {
        let model = router::model(|_| Route::direct(), |_| Reply::text("hi"));
        model.serve("/v1/models", json!({"data": [{"id": "scripted"}]}));
        let entry = json!({"name": "scripted:latest", "details": {"parameter_size": size}});
        model.serve("/api/tags", json!({"models": [entry]}));
        model
    };
    for (size, tier, is_capable) in [
        ("2.5B", "null", false),
        ("7.0B", "null", true),
        ("", "null", true),
        ("2.5B", "capable", true),
        ("70B", "Small", false),
    ] {
        let model = sized(size);
        let project = Project::new(&model);
        project
            .config(&format!("models: {{standard: {{tier: {tier}}}}}"))
            .run(&["run", "do it"])
            .success();
        assert_eq!(model.last().tools().contains(&"plan"), is_capable, "{size} {tier}");
        assert_eq!(model.requests().len(), if is_capable { 2 } else { 3 });
    }
}

#[test]
fn every_intent_gets_the_tools_after_one_call() {
    let model = router::model(|_| Route::chitchat(), obedient).capable();
    let project = Project::new(&model);
    project.write("notes.txt", "ticket 4711");
    let message = json!([["read_file", {"path": "notes.txt"}]]).to_string();
    let run = project.run(&["run", &message, "--json"]).success();
    assert!(model.requests()[1].tools().contains(&"read_file"));
    let [decision] = &run.events("routing_decided")[..] else { panic!("not one decision") };
    assert_eq!((&decision["intent"], &decision["plan"]), (&json!("chitchat"), &Value::Null));
    assert!(decision["reply_text"].as_str().unwrap().contains("ticket 4711"));
}

#[test]
fn a_plan_starts_after_two_calls_and_ends_the_turn() {
    let model = capable(|request| match step(request) {
        "" => Reply::text("Planning it.").and_tool("plan", &two_steps()),
        _ => output(request),
    });
    let project = Project::new(&model);
    let run = project.run(&["run", "compare them, my way", "--json"]).success();
    assert_eq!(model.steps(), ["", "", "a", "b"]);
    assert_eq!(project.answers(), ["Planning it.", "out-b"]);
    let decision = &run.events("routing_decided")[0];
    assert_eq!(
        (&decision["plan"]["goal"], &decision["reply_text"]),
        (&json!("Compare"), &json!("Planning it."))
    );
    assert!(model.last().user().contains("compare them, my way"));
    assert_eq!(project.plans()[0]["goal"], "Compare");
}

#[test]
fn a_refused_plan_goes_back_to_the_model_and_is_no_decision() {
    let model = capable(|request| match (step(request), &results(request)[..]) {
        ("", []) => Reply::tool(
            "plan",
            &json!({"goal": "G", "steps": [{"id": "a", "description": "a", "tools": ["hammer"]}]}),
        ),
        ("", [_]) => Reply::tool("plan", &json!({"goal": "G", "steps": [{"id": "a"}]})),
        ("", _) => Reply::tool("plan", &two_steps()),
        _ => output(request),
    });
    let run = Project::new(&model).run(&["run", "go", "--json"]).success();
    let refusals = results(&model.requests()[3]).join("\n");
    assert!(
        refusals.contains("unknown tool \"hammer\"")
            && refusals.contains("a has an empty description"),
        "{refusals}"
    );
    assert_eq!(run.events("plan_started").len(), 1);
    assert_eq!(run.events("routing_decided")[0]["plan"]["goal"], "Compare");
}

#[test]
fn under_the_least_confidence_it_may_read_and_changes_nothing() {
    let model = router::model(|_| Route::direct().confidence(0.3), obedient).capable();
    let project = Project::new(&model);
    project.config(ALLOW_ALL).write("a.txt", "ALPHA");
    let calls = json!([["read_file", {"path": "a.txt"}], ["shell", {"command": "touch made"}], ["plan", two_steps()]]);
    let run = project.run(&["run", &calls.to_string(), "--json"]).success();
    assert!(model.requests()[1].user().contains("one short question"));
    let last = model.last();
    let [read, shell, plan] = results(&last)[..] else { panic!("not three results") };
    assert!(read.contains("ALPHA") && shell.contains("nothing was done") && plan == shell);
    assert!(!project.path("made").exists() && project.plans().is_empty());
    assert_eq!(run.events("routing_decided")[0]["intent"], "clarification");
}

#[test]
fn a_skill_is_listed_run_and_answers_for_the_turn() {
    let model = capable(|request| {
        if request.contains("BODY-tidy") { Reply::text("tidied") } else { obedient(request) }
    });
    let project = Project::new(&model);
    project.skill("tidy").skill("other");
    project.write(".reyn/agents/default/profile.yaml", "allowed_skills: [tidy]");
    assert!(
        project
            .call("run_skill", &json!({"skill": "other", "input": "x"}))
            .contains("allowed_skills")
    );
    assert!(model.last().system().contains("ABOUT-tidy") && !model.last().contains("ABOUT-other"));
    let before = model.requests().len();
    assert_eq!(
        project.call("run_skill", &json!({"skill": "tidy", "input": "the attic"})),
        "tidied\n"
    );
    assert_eq!(model.requests().len(), before + 3);
    assert_eq!(
        project.events_of("routing_decided")[1]["skills_to_run"],
        json!([{"skill": "tidy", "input": "the attic"}])
    );
}

#[test]
fn peers_work_side_by_side_and_only_the_operator_reads_the_notice() {
    let gate = Gate::new();
    let held = gate.clone();
    let ask = |to: &str| json!({"to": to, "request": format!("part for {to}")});
    let model = capable(move |request| match (said(request), &results(request)[..]) {
        ("split it", []) => Reply::text("Asking both.")
            .and_tool("send_to_agent", &ask("a"))
            .and_tool("send_to_agent", &ask("b")),
        ("part for a", []) => {
            Reply::text("A's own notice").and_tool("send_to_agent", &ask("c")).after(&held)
        }
        (part, []) => Reply::text(format!("did {part}")).after(&held),
        (_, results) => Reply::text(format!("[{}]", results.join(" + "))),
    });
    let project = Project::new(&model);
    project.peer("a").peer("b").peer("c");
    let running = project.spawn(&["run", "split it", "--json"]);
    model.wait_for(|request| said(request) == "part for a");
    model.wait_for(|request| said(request) == "part for b");
    gate.open();
    let run = running.wait().success();
    assert_eq!(project.answers(), ["Asking both.", "[[did part for c] + did part for b]"]);
    assert_eq!(run.events("routing_decided")[0]["messages_to_agents"], json!([ask("a"), ask("b")]));
    assert!(!project.chat("a").contains("own notice"));
    // The peer's model has the operator's words, and its chat only the request.
    assert!(model.wait_for(|request| said(request) == "part for b").user().contains("split it"));
    assert!(!project.chat("b").contains("split it"));
}

#[test]
fn skills_and_agents_are_never_both_used_and_chains_keep_their_limits() {
    let model = capable(obedient);
    let project = Project::new(&model);
    project.peer("a").skill("tidy");
    let (skill, agent) =
        (json!({"skill": "tidy", "input": "x"}), json!({"to": "a", "request": "x"}));
    let both = json!([["run_skill", skill], ["send_to_agent", agent]]).to_string();
    assert_eq!(project.run(&["run", &both]).success().stdout.matches("never both").count(), 2);
    assert!(
        project
            .call("send_to_agent", &json!({"to": "nobody", "request": "x"}))
            .contains("it can reach: a")
    );
    project.config("multi_agent: {max_hop_depth: 0}");
    assert!(project.call("send_to_agent", &agent).contains("max_hop_depth"));
    assert!(project.plans().is_empty() && project.events_of("agent_message_sent").is_empty());
}

#[test]
fn a_peers_plan_answers_the_agent_that_asked() {
    let model = capable(|request| match (step(request), said(request), &results(request)[..]) {
        ("", "go", []) => Reply::tool("send_to_agent", &json!({"to": "a", "request": "plan it"})),
        ("", "plan it", []) => Reply::tool("plan", &two_steps()),
        ("", _, results) => Reply::text(format!("got {}", results.join(""))),
        _ => output(request),
    });
    let project = Project::new(&model);
    assert_eq!(project.peer("a").run(&["run", "go"]).success().stdout, "got out-b\n");
}

#[test]
fn a_memory_is_written_beside_the_reply() {
    let gate = Gate::new();
    let held = gate.clone();
    let route = Route::chitchat().remember("editor", "The user likes Helix.");
    let model = Model::start(move |request| match route.answer(request) {
        Some(reply) if request.schema() == Some(router::REMEMBER) => reply.after(&held),
        reply => reply.unwrap_or_else(|| Reply::text("Noted.")),
    })
    .capable();
    let project = Project::new(&model);
    let running = project.spawn(&["run", "I like Helix", "--json"]);
    model.wait_for(is_reply);
    gate.open();
    assert_eq!(
        running.wait().success().events("routing_decided")[0]["memories"][0]["name"],
        "editor"
    );
    project.run(&["memory", "list"]).success().stdout_has("editor");
}

#[test]
fn route_reads_first_and_then_stops_at_the_decision() {
    let model = capable(|request| match results(request).len() {
        0 => Reply::tool("read_file", &json!({"path": "todo.txt"}))
            .and_tool("read_file", &json!({"path": ".env"})),
        _ => Reply::tool("plan", &two_steps()),
    });
    let project = Project::new(&model);
    project.write("todo.txt", "TODO").write(".env", "KEY=1");
    let decision = project.run(&["route", "plan the list", "--json"]).success().json().remove(0);
    assert_eq!(
        (&decision["intent"], &decision["plan"]["steps"][1]["id"]),
        (&json!("task"), &json!("b"))
    );
    assert!(model.last().contains("TODO") && !model.last().contains("KEY=1"));
    assert_eq!(model.requests().len(), 3);
    assert!(!project.path(".reyn").exists());
}

#[test]
fn a_turn_killed_after_its_plan_began_starts_no_second() {
    let model = capable(|request| match step(request) {
        "" => Reply::tool("plan", &two_steps()),
        _ => output(request),
    });
    let project = Project::new(&model);
    project.run(&["run", "go"]).success();
    // The log as a crash right after `plan_started` would have left it.
    let log = project.read(".reyn/state/wal.jsonl");
    let lines: Vec<_> = log.split_inclusive('\n').collect();
    let end = lines.iter().position(|line| line.contains("\"plan_started\"")).unwrap();
    let id = project.plans()[0]["plan_id"].as_str().unwrap().to_owned();
    project.write(".reyn/state/wal.jsonl", lines[..=end].concat());
    for file in [
        ".reyn/state/checkpoint.json".to_owned(),
        format!("{}/snapshot.json", crate::support::plans::folder(&id)),
    ] {
        std::fs::remove_file(project.path(file)).unwrap();
    }
    project.run(&["plan", "resume"]).success().stdout_has("out-b");
    assert_eq!(
        (project.plans().len(), model.steps()),
        (1, ["", "", "a", "b", "a", "b"].map(String::from).into())
    );
}
