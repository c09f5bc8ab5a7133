//! State that released versions wrote. `docs/formats.md` says how each folder was made.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::plans::{output, step};
use crate::support::routing::{self, Route};
use crate::support::{Model, Project, Reply, Request};

fn with_state(project: Project, format: &str) -> Project {
    let fixture = format!("{}/tests/fixtures/{format}", env!("CARGO_MANIFEST_DIR"));
    assert!(
        Command::new("cp")
            .arg("-R")
            .arg(fixture)
            .arg(project.path(".reyn"))
            .status()
            .unwrap()
            .success()
    );
    project
}

#[test]
fn format_1_opens_whole_and_its_work_goes_on() {
    let model = Model::start(output);
    let project = with_state(Project::new(&model), "format-1");
    let plans = project.plans();
    let statuses: Vec<_> = plans.iter().map(|plan| plan["status"].clone()).collect();
    assert_eq!(statuses, ["completed", "failed", "waiting", "interrupted"]);
    let id = |at: usize| plans[at]["plan_id"].as_str().unwrap();
    let result = |attempt| {
        project.run(&["plan", "result", id(0), "long", "--attempt", attempt]).success().stdout
    };
    assert_eq!([result("1"), result("2")], ["語".repeat(11_000), "語".repeat(11_000)]);
    project.run(&["memory", "list"]).success().stdout_has("city");
    project.run(&["agent", "list"]).success().stdout_has("helper");
    let seqs: Vec<Value> = project.events().iter().map(|event| event["seq"].clone()).collect();
    assert_eq!(seqs, (1..=seqs.len()).collect::<Vec<_>>());

    project.run(&["plan", "resume"]).exits(3).stdout_has("out-last");
    project.run(&["plan", "resume", id(1)]).success().stdout_has("out-fails");
    let question = project.run(&["inbox", "--json"]).success().json().remove(0);
    project.run(&["inbox", "answer", question["id"].as_str().unwrap(), "allow"]).success();
    assert_eq!(project.read("note.txt"), "approved");
    assert_eq!(model.steps(), ["cut", "last", "fails", "writes"]);
    assert_eq!(project.answers()[0], "Noted.");
}

#[test]
fn delegated_work_of_each_format_goes_on_and_repeats_nothing() {
    ["format-1-delegated", "format-2-delegated"].into_iter().for_each(delegated_work_goes_on);
}

fn delegated_work_goes_on(fixture: &str) {
    let model = routing::model(
        |_| Route::chitchat(),
        |request| match step(request) {
            "last" => Reply::text(format!("last of {}", request.user().lines().nth(1).unwrap())),
            _ if request.user().contains("Answer of agent scribe:\nminutes") => {
                Reply::text("combined")
            }
            _ if request.user() == "Write the minutes" => Reply::text("minutes"),
            _ => Reply::text("handed back"),
        },
    );
    let project = with_state(Project::new(&model), fixture);
    let resumed = project.run(&["plan", "resume"]).success();
    let mut answers: Vec<_> = resumed.stdout.lines().collect();
    answers.sort_unstable();
    assert_eq!(answers, ["combined", "last of peer", "last of skill"]);
    let requests = model.requests();
    assert!(!requests.iter().any(routing::is_routing), "every decision was recorded");
    let is_given_result = |request: &&Request| request.contains("Result of handed:\nhanded back");
    assert_eq!((requests.len(), requests.iter().filter(is_given_result).count()), (6, 2));
    assert!(project.read(".reyn/state/checkpoint.json").starts_with("{\"format\":2,"));

    project.run(&["run", "and now?"]).success();
    let next = model.requests().pop().unwrap();
    assert!(next.contains("About herons") && !next.contains("otters"), "{}", next.text());
}

#[test]
fn a_turn_of_format_1_that_was_among_its_calls_is_given_its_message() {
    let model = routing::model(|_| Route::chitchat(), |_| Reply::text("done"));
    let project = with_state(Project::new(&model), "format-1-delegated");
    let path = ".reyn/state/checkpoint.json";
    let tape = json!([
        {
            "entry": "reply", "purpose": "reply", "model": "scripted", "text": "", "finish": "stop",
            "tool_calls": [{"id": "call", "name": "list_dir", "arguments": "{}"}],
            "input_tokens": 10, "output_tokens": 5, "duration_ms": 5,
        },
        {"entry": "result", "tool": "list_dir", "output": "notes/", "is_error": false, "duration_ms": 1},
    ]);
    let checkpoint = project.read(path).replacen("\"tape\":[]", &format!("\"tape\":{tape}"), 1);
    project.write(path, &checkpoint).run(&["plan", "resume"]).success();
    let request = model.wait_for(|request| request.tool_results() == ["notes/"]);
    let [.., message, _call, _result] = request.messages() else { panic!("{}", request.text()) };
    assert_eq!(message["role"], "user");
    assert!(message["content"].as_str().unwrap().ends_with("Your step:\nhanded"), "{message}");
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let model = Model::start(output);
    let project = with_state(Project::new(&model), "format-1");
    let (checkpoint, log) = (".reyn/state/checkpoint.json", ".reyn/state/wal.jsonl");
    let newer = project.read(checkpoint).replacen("\"format\":1", "\"format\":99", 1);
    let before = project.write(checkpoint, &newer).read(log);
    for command in ["list", "resume", "prune"] {
        project.run(&["plan", command]).exits(2).stderr_has("format 99").stderr_has("upgrade reyn");
    }
    assert_eq!((project.read(checkpoint), project.read(log)), (newer, before));
}
