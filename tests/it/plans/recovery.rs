//! What happens after `kill -9`, and when the disk is full.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::plans::{CHAIN, folder, output, stalling_once};
use crate::support::project::BINARY;
use crate::support::{Model, Project, Reply, Running, wait_until};

fn killed_in_b(project: &Project, model: &Model) -> String {
    let (running, id) = project.start_plan(CHAIN);
    model.wait_for_step("b");
    running.kill();
    id
}

#[test]
fn only_the_call_in_flight_is_sent_again() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    let id = killed_in_b(&project, &model);
    project.run_plan("other").0.success();
    assert_eq!(project.plans()[0]["status"], "interrupted", "other commands leave it alone");

    let run = project.run(&["plan", "resume", "--json"]).success();
    assert_eq!(model.steps(), ["a", "b", "other", "b", "c"]);
    assert_eq!(run.events("plan_resumed").len(), 1);
    assert_eq!(run.events("plan_step_completed")[0]["memo_replay"], true);
    assert_eq!(run.events("agent_message")[0]["meta"]["plan_id"], *id);
    assert_eq!(project.run(&["plan", "resume"]).success().stdout, "");
    assert_eq!(project.answers(), ["out-other", "out-c"]);
}

#[test]
fn a_step_killed_in_its_tenth_call_goes_on_at_its_tenth_call() {
    let model = Model::start(|request| match (request.index, request.tool_results().len()) {
        (9, _) => Reply::new().stall(),
        (_, 9) => Reply::text("done"),
        (_, calls) => Reply::tool("shell", &json!({"command": format!("echo {calls} >> log")})),
    });
    let project = Project::new(&model);
    let (running, _) = project.config("permissions: {shell: allow}").start_plan("a +shell");
    model.wait_for_requests(10);
    running.kill();
    project.run(&["plan", "resume"]).success().stdout_has("done");
    let requests = model.requests();
    assert_eq!((requests.len(), requests[10].messages()), (11, requests[9].messages()));
    assert_eq!(project.read("log").replace('\n', ""), "012345678");
}

#[test]
fn an_unknown_outcome_blocks_its_dependents_until_the_operator_chooses() {
    const COMMAND: &str = "echo ran >> log; test -e go || sleep 600";
    for (choice, log, told) in [
        ("rerun", "ran\nran\n", "out-a"),
        ("done", "ran\n", "out-a"),
        ("discard", "ran\n", "No result"),
    ] {
        let model = Model::start(|request| match request.index {
            0 => Reply::tool("shell", &json!({"command": COMMAND})),
            _ => output(request),
        });
        let project = Project::new(&model);
        let (running, _) =
            project.config("permissions: {shell: allow}").start_plan("a +shell; b a");
        wait_until("the command", || {
            fs::read(project.path("log")).is_ok_and(|log| !log.is_empty())
        });
        running.kill();
        for _ in 0..2 {
            project.run(&["plan", "resume"]).exits(3).stderr_has(COMMAND);
        }
        assert_eq!(
            (model.requests().len(), project.events_of("tool_outcome_unknown").len()),
            (1, 1)
        );

        let question = project.write("go", "").run(&["inbox", "--json"]).success().json().remove(0);
        project
            .run(&["inbox", "answer", question["id"].as_str().unwrap(), choice])
            .success()
            .stdout_has("out-b");
        assert_eq!(project.read("log"), log);
        assert!(model.wait_for_step("b").contains(told));
    }
}

#[test]
fn the_discard_policy_aborts_an_interrupted_plan_with_a_notice() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    let id = killed_in_b(project.config("plan_resume: {default: discard}"), &model);
    project.run(&["plan", "resume"]).success().stderr_has("ask again");
    assert_eq!((project.events_of("plan_aborted").len(), model.requests().len()), (1, 2));
    assert!(!project.path(folder(&id)).exists());
}

#[test]
fn a_missing_or_corrupt_decomposition_discards_that_plan_alone() {
    for damage in [None, Some("{\"format\": 1, \"goal")] {
        let model =
            Model::start(
                |request| if request.index < 2 { Reply::new().stall() } else { output(request) },
            );
        let project = Project::new(&model);
        let (owner, broken) = project.start_plan("broken");
        let (_guest, _) = project.start_plan("sound");
        model.wait_for_live(2);
        owner.kill();
        let file = project.path(format!("{}/decomposition.json", folder(&broken)));
        damage.map_or_else(|| fs::remove_file(&file), |text| fs::write(&file, text)).unwrap();
        let run = project
            .run(&["plan", "resume"])
            .stderr_has("its decomposition is")
            .stderr_has("ask again");
        assert_eq!(run.stdout, "out-sound\n");
        assert_eq!(project.plans().len(), 1);
    }
}

#[test]
fn a_full_disk_stops_work_and_loses_nothing_that_was_acknowledged() {
    let model = Model::start(|request| output(request).more(" word".repeat(2000)));
    let project = Project::new(&model);
    project.plan("a; b a; c b; d c; e d; f e");
    let mut limited = Command::new("sh");
    // 64 KiB for each file: less than the log needs, and more than the messages.
    limited.args(["-c", "ulimit -f 128; exec \"$@\"", "sh", BINARY]).args(&project.flags).args([
        "plan",
        "run",
        "plan.json",
    ]);
    let run =
        Running::start(limited.current_dir(&project.root).env_clear().envs(&project.env)).wait();
    let acknowledged =
        run.exits(1).stderr_has("a write failed").stderr.matches(" completed\n").count();
    assert!((1..6).contains(&acknowledged), "{acknowledged}");

    project.run(&["plan", "resume"]).success().stdout_has("out-f");
    assert_eq!(
        model.steps()[acknowledged..]
            .iter()
            .filter(|step| model.steps()[..acknowledged].contains(step))
            .count(),
        0
    );
    assert_eq!(project.answers().len(), 1);
}
