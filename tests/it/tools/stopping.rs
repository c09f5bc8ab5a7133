//! A command that is stopped can tidy up first.

use super::{Bench, shell};
use crate::support::system::has_bubblewrap;
use crate::support::{Model, Project, Running, wait_until};

/// It takes a moment to tidy up, and prints meanwhile.
const TIDIES: &str = "trap 'echo bye; sleep 0.2; echo x >> tidied; exit' TERM; touch started; \
    while :; do sleep 0.05; done";
const APPROVED: &str = "permissions: {shell: allow}";
const LAUNCHED: &str = "permissions: {shell: allow}\nrunners: {box: {launcher: [env]}}";

/// The settings, and the step's keys, for each place in which a command can run.
fn places() -> Vec<(&'static str, &'static str)> {
    let mut places = vec![(APPROVED, "runner: local"), (LAUNCHED, "runner: box")];
    if has_bubblewrap() {
        places.push(("permissions: {shell: sandboxed}", "runner: local"));
    }
    places
}

fn start((settings, keys): (&str, &str)) -> (Project, Running) {
    let project = Project::new(&Model::always("no"));
    // The shell that reyn starts ends at once, and leaves the one that tidies up.
    project.write("tidies.sh", TIDIES);
    project.steps(&format!("steps: [{{id: a, run: 'bash tidies.sh; true', {keys}}}]"));
    let running = project.config(settings).spawn(&["plan", "run", "plan.yaml"]);
    wait_until("the command", || project.path("started").exists());
    (project, running)
}

#[test]
fn git_removes_its_lock_when_a_commit_times_out() {
    for (settings, keys) in places() {
        let project = Project::new(&Model::always("no"));
        project.write("file", "a").commit_all().write("file", "b");
        project.write(".git/hooks/pre-commit", "#!/bin/sh\nsleep 600\n");
        project.by_hand("chmod +x .git/hooks/pre-commit");
        project.steps(&format!("steps: [{{id: a, run: git commit -am b, timeout: 2, {keys}}}]"));
        project.config(settings).run_steps(&[]).exits(1).stderr_has("timed out");
        assert!(!project.path(".git/index.lock").exists(), "{settings}");
    }
}

#[test]
fn quitting_waits_for_a_command_to_tidy_up_and_records_what_it_wrote() {
    for place in places() {
        let (project, running) = start(place);
        running.signal(rustix::process::Signal::TERM);
        running.wait();
        assert_eq!(project.read("tidied"), "x\n", "{place:?}");
        project.run(&["diff"]).success().stdout_has("tidied");
    }
}

#[test]
fn a_discarded_command_tidies_up_before_its_changes_are_undone() {
    for place in places() {
        let (project, running) = start(place);
        project.on_plan("discard", &[]).success();
        project.run(&["undo"]).success();
        running.wait();
        assert!(!project.path("tidied").exists() && !project.path("started").exists());
        project.run(&["redo"]).success();
        assert_eq!(project.read("tidied"), "x\n", "{place:?}");
    }
}

#[test]
fn an_orphan_tidies_up_too() {
    let bench = Bench::new(APPROVED);
    // Nobody reads what an orphan prints.
    let running = bench.start(&[shell(&format!("exec >/dev/null 2>&1; {TIDIES}"))]);
    wait_until("the command", || bench.project.path("started").exists());
    running.kill();
    bench.project.run(&["plan", "resume"]).exits(3);
    assert_eq!(bench.project.read("tidied"), "x\n");
}
