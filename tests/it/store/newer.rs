//! What a later release adds within this format is passed over or refused, and is never damage.

use serde_json::{Value, json};

use super::files_under;
use crate::support::plans::{CHAIN, folder, output, step};
use crate::support::{Model, Project, Reply};

const LOG: &str = ".reyn/state/wal.jsonl";
const CHECKPOINT: &str = ".reyn/state/checkpoint.json";

/// A plan whose step `b` waits for an approval, all in a checkpoint.
fn waiting() -> (Model, Project, String) {
    let model = Model::start(|request| match (step(request), request.tool_results().len()) {
        ("b", 0) => Reply::tool("shell", &json!({"command": "true"})),
        _ => output(request),
    });
    let project = Project::new(&model);
    let (run, id) = project.run_plan(&CHAIN.replace("b a", "b a +shell"));
    run.exits(3);
    (model, project, id)
}

fn change(project: &Project, file: &str, old: &str, new: &str) {
    let text = project.read(file);
    assert!(text.contains(old), "no {old} in {text}");
    project.write(file, text.replacen(old, new, 1));
}

#[track_caller]
fn assert_refused_untouched(project: &Project, id: &str, name: &str) {
    let before = files_under(&project.path(".reyn"));
    for command in [&["list"][..], &["resume"], &["prune"], &["discard", id]] {
        let run = project.run(&[&["plan"], command].concat());
        run.exits(2).stderr_has("a newer reyn").stderr_has(name);
    }
    assert!(files_under(&project.path(".reyn")) == before, "{name}");
}

#[test]
fn an_unknown_step_key_or_variant_is_refused_by_name() {
    let (_model, project, id) = waiting();
    let [decomposition, snapshot] =
        ["decomposition", "snapshot"].map(|name| format!("{}/{name}.json", folder(&id)));
    for (file, old, new, name) in [
        (&*decomposition, r#""description":"c""#, r#""hover":"c""#, "hover"),
        (&decomposition, r#""goal":"#, r#""dials":1,"goal":"#, "dials"),
        (&snapshot, r#""entry":"reply""#, r#""entry":"dreamt""#, "dreamt"),
        (&snapshot, r#""state":"pending""#, r#""state":"asleep""#, "asleep"),
        (&snapshot, r#""finish":"stop""#, r#""finish":"bored""#, "bored"),
        (CHECKPOINT, r#""type":"approval""#, r#""type":"riddle""#, "riddle"),
    ] {
        change(&project, file, old, new);
        assert_refused_untouched(&project, &id, name);
        change(&project, file, new, old);
    }
}

#[test]
fn an_unknown_kind_after_the_checkpoint_is_refused_and_events_passes_over_it() {
    let (_model, project, id) = waiting();
    let known = project.events();
    let event = json!({"seq": known.len() + 1, "ts": known[0]["ts"], "kind": "plan_sang", "agent": "default"});
    project.write(LOG, format!("{}{event}\n", project.read(LOG)));
    assert_refused_untouched(&project, &id, "plan_sang");
    assert_eq!(project.events(), known);
    project.write("copy.jsonl", format!("{event}\n{}", project.read(LOG)));
    assert_eq!(
        project.run(&["events", "copy.jsonl", "--json"]).success().json().len(),
        known.len()
    );
}

#[test]
fn unknown_fields_and_a_kind_that_the_checkpoint_includes_are_passed_over() {
    let (model, project, id) = waiting();
    change(&project, LOG, r#""kind":"plan_step_started""#, r#""kind":"plan_sang""#);
    change(&project, LOG, r#""kind":"question_asked""#, r#""kind":"question_sung""#);
    let snapshot = format!("{}/snapshot.json", folder(&id));
    for (file, field) in [(LOG, "kind"), (CHECKPOINT, "grant"), (&snapshot, "entry")] {
        change(&project, file, &format!("\"{field}\":"), &format!("\"colour\":[1],\"{field}\":"));
    }
    let question = project.run(&["inbox", "--json"]).success().json().remove(0);
    project
        .run(&["inbox", "answer", question["id"].as_str().unwrap(), "allow"])
        .success()
        .stdout_has("out-c");
    assert_eq!(model.steps(), ["a", "b", "b", "c"]);
}

#[test]
fn the_events_of_a_plan_include_those_that_name_it_as_their_parent() {
    let project = Project::bare();
    let event = |seq: u32, field: &str, id: &str| json!({"seq": seq, "ts": "2026-01-05T10:00:00Z", "kind": "plan_paused", "agent": "default", field: id});
    let events = [
        event(1, "plan_id", "outer"),
        event(2, "parent_plan_id", "outer"),
        event(3, "plan_id", "other"),
    ];
    project.write("copy.jsonl", events.each_ref().map(Value::to_string).join("\n"));
    assert_eq!(
        project.run(&["events", "copy.jsonl", "--plan", "out", "--json"]).success().json(),
        events[..2]
    );
}
