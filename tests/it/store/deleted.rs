//! `.reyn/`, or a part of it, is deleted while a process owns the project.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::json;

use super::holding_b;
use crate::support::plans::{CHAIN, output, step};
use crate::support::{Model, Project, Reply, wait_until};

const PARTS: [&str; 3] = [".reyn", ".reyn/state", ".reyn/agents"];

#[track_caller]
fn assert_kept(project: &Project, id: &str) {
    project.run(&["plan", "result", id, "a"]).success().stdout_has("out-a");
    let seqs: Vec<_> = project.events().iter().map(|event| event["seq"].clone()).collect();
    assert_eq!(seqs, (1..=seqs.len()).collect::<Vec<_>>());
    assert_eq!(project.read(".reyn/agents/default/events.jsonl").lines().count(), seqs.len());
    assert_eq!(project.read(".reyn/.gitignore"), "*\n");
    assert_eq!(project.path(".reyn").metadata().unwrap().permissions().mode() & 0o77, 0);
}

#[test]
fn a_steps_git_clean_succeeds_and_loses_nothing() {
    let model = Model::start(|request| match (step(request), &request.tool_results()[..]) {
        ("b", []) => Reply::tool("shell", &json!({"command": "git clean -fdx && echo it worked"})),
        _ => output(request),
    });
    let project = Project::new(&model);
    project.config("permissions: {shell: allow}").run_plan("earlier").0.success();
    assert!(
        Command::new("git").args(["init", "-q"]).arg(&project.root).status().unwrap().success()
    );
    let (run, id) = project.run_plan("a; b a +shell");
    run.success();
    let told = model.requests().pop().unwrap().tool_results().concat();
    assert!(told.contains("Removing .reyn/") && told.contains("it worked"), "{told}");
    assert_kept(&project, &id);
    assert_eq!(project.answers(), ["out-earlier", "out-b"]);
}

#[test]
fn a_second_shell_after_a_deletion_finds_the_same_owner() {
    for part in PARTS {
        let (model, gate) = holding_b();
        let project = Project::new(&model);
        let (owner, id) = project.start_plan(CHAIN);
        model.wait_for_step("b");
        fs::remove_dir_all(project.path(part)).unwrap();
        project.run_plan("beside").0.success();
        assert_eq!(project.read(".reyn/state/lock").trim(), owner.pid().to_string(), "{part}");
        gate.open();
        owner.wait().success();
        assert_eq!(model.steps(), ["a", "b", "beside", "c"], "{part}");
        assert_kept(&project, &id);
    }
}

#[test]
fn an_idle_owner_puts_everything_back_each_time() {
    let (model, gate) = holding_b();
    let project = Project::new(&model);
    let (owner, id) = project.start_plan(CHAIN);
    model.wait_for_step("b");
    let is_checkpointed =
        || project.path(format!(".reyn/agents/default/state/plans/{id}/snapshot.json")).exists();
    wait_until("a checkpoint", is_checkpointed);
    // It looks now and then at first, and later relies on inotify.
    #[cfg(target_os = "linux")]
    wait_until("inotify", || {
        let mut open = fs::read_dir(format!("/proc/{}/fd", owner.pid())).unwrap().flatten();
        open.any(|fd| fs::read_link(fd.path()).is_ok_and(|to| to.ends_with("anon_inode:inotify")))
    });
    let socket = project.path(".reyn/state/owner.sock");
    fs::remove_file(&socket).unwrap();
    wait_until("the socket", || socket.exists());
    for part in PARTS.into_iter().chain([".reyn"]) {
        // The owner may be finishing a checkpoint, and so adding a name, at this very moment.
        wait_until("the deletion", || fs::remove_dir_all(project.path(part)).is_ok());
        wait_until(part, || is_checkpointed() && socket.exists());
    }
    owner.kill();
    gate.open();
    project.run(&["plan", "resume"]).success().stdout_has("out-c");
    assert_eq!(model.steps(), ["a", "b", "b", "c"]);
    assert_kept(&project, &id);
}

#[test]
fn a_deletion_just_before_exit_loses_nothing() {
    for part in PARTS {
        let (model, _gate) = holding_b();
        let project = Project::new(&model);
        let (owner, id) = project.start_plan(CHAIN);
        model.wait_for_step("b");
        fs::remove_dir_all(project.path(part)).unwrap();
        owner.signal(Signal::TERM);
        owner.wait().exits(143);
        assert_eq!(project.plans()[0]["status"], "interrupted", "{part}");
        assert_kept(&project, &id);
    }
}

#[test]
fn a_deletion_that_outlasts_the_work_loses_nothing() {
    let (model, _gate) = holding_b();
    let project = Project::new(&model);
    let files: Vec<_> = (0..700).map(|number| format!(".reyn/deep/{number}")).collect();
    for file in &files {
        _ = project.write(file, "");
    }
    let (owner, id) = project.start_plan(CHAIN);
    model.wait_for_step("b");
    for part in &PARTS[1..] {
        fs::remove_dir_all(project.path(part)).unwrap();
    }
    owner.signal(Signal::TERM);
    for file in &files {
        fs::remove_file(project.path(file)).unwrap();
        thread::sleep(Duration::from_millis(5));
    }
    owner.wait().exits(143);
    assert_kept(&project, &id);
}

#[test]
fn nothing_is_put_back_while_a_slow_deletion_goes_on() {
    let (model, gate) = holding_b();
    let project = Project::new(&model);
    let files: Vec<_> = (0..300).map(|number| format!(".reyn/deep/down/{number}")).collect();
    for file in &files {
        _ = project.write(file, "");
    }
    let (owner, id) = project.start_plan(CHAIN);
    model.wait_for_step("b");
    for part in &PARTS[1..] {
        fs::remove_dir_all(project.path(part)).unwrap();
    }
    gate.open();
    for file in files.iter().map(String::as_str).chain([".reyn/.gitignore"]) {
        fs::remove_file(project.path(file)).unwrap();
        thread::sleep(Duration::from_millis(5));
    }
    for dir in [".reyn/deep/down", ".reyn/deep", ".reyn"] {
        fs::remove_dir(project.path(dir)).unwrap();
    }
    owner.wait().success();
    assert_kept(&project, &id);
}

#[test]
fn work_stops_when_the_project_itself_is_deleted() {
    let (model, _gate) = holding_b();
    let project = Project::new(&model);
    let (owner, _) = project.start_plan(CHAIN);
    model.wait_for_step("b");
    fs::remove_dir_all(&project.root).unwrap();
    owner.wait().exits(1).stderr_has("the project's folder was deleted");
    let beside = fs::read_dir(project.root.parent().unwrap()).unwrap();
    assert_eq!(beside.map(|entry| entry.unwrap().path()).collect::<Vec<_>>(), [project.home]);
}
