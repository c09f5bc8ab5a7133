//! Signals to a headless command.

use std::io::Read;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::model;
use crate::support::engine::signal;
use crate::support::plans::step;
use crate::support::project::BINARY;
use crate::support::{Gate, Model, Project, Reply, Running, wait_for};

#[test]
fn a_signal_that_was_ignored_at_the_start_stays_ignored() {
    let gate = Gate::new();
    let model = model(&gate);
    let project = Project::new(&model);
    project.plan("held");
    let mut shell = Command::new("sh");
    shell.args(["-c", "trap '' HUP INT; exec \"$@\" plan run plan.json", "sh", BINARY]);
    shell.args(&project.flags).current_dir(&project.root).env_clear().envs(&project.env);
    let running = Running::start(&mut shell);
    model.wait_for_step("held");
    running.signal(Signal::HUP);
    running.signal(Signal::INT);
    // It has had both by the time that it has served another shell.
    project.run_plan("other").0.success();
    gate.open();
    running.wait().success().stdout_has("out-held");
}

#[test]
fn a_pipe_that_nobody_reads_holds_up_neither_the_work_nor_a_signal() {
    let model = Model::start(|request| match step(request) {
        "long" => Reply::text("word ".repeat(100_000)),
        _ => Reply::new().stall(),
    });
    let project = Project::new(&model);
    let mut command =
        project.plan("long; next long +read_file").command(&["plan", "run", "plan.json", "--json"]);
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut child =
        command.stdout(writer.try_clone().unwrap()).stderr(Stdio::from(writer)).spawn().unwrap();
    reader.read_exact(&mut [0]).unwrap();
    model.wait_for_step("next");
    signal(child.id(), Signal::TERM);
    assert_eq!(wait_for("its exit", || child.try_wait().unwrap()).code(), Some(143));
    assert_eq!(project.plans()[0]["status"], "interrupted");
}
