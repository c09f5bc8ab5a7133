//! What a command cannot leave behind for git to run, and that none answers for the operator.

use std::os::unix::net::UnixListener;

use super::{Bench, assert_has, shell};
use crate::support::system::has_bubblewrap;
use crate::support::wait_until;
#[cfg(target_os = "linux")]
use {super::write, crate::support::project::BINARY};

fn sandboxed_repository() -> Option<Bench> {
    let bench = has_bubblewrap().then(|| Bench::new("permissions: {shell: sandboxed}"))?;
    bench.project.commit_all();
    Some(bench)
}

#[test]
fn hooks_and_settings_are_read_only_wherever_git_finds_them() {
    let Some(bench) = sandboxed_repository() else { return };
    let project = &bench.project;
    project.write("tools/hooks/pre-commit", "safe").write("push.sh", "safe");
    project.write("team.gitconfig", "[core]\nhooksPath = tools/hooks\n");
    project.by_hand(
        "git config include.path ../team.gitconfig; ln -s ../../push.sh tools/hooks/pre-push
         git config includeIf.onbranch:later.path ../later.gitconfig
         git init -q vendor/lib; git init -q --bare remote.git",
    );
    let results = bench.run([
        shell("echo x >> tools/hooks/pre-commit"),
        shell("mv tools other"),
        shell("echo x >> push.sh"),
        shell("echo x >> team.gitconfig"),
        shell("echo x > later.gitconfig"),
        shell("git -C vendor/lib config core.fsmonitor x"),
        shell("touch vendor/lib/.git/hooks/pre-commit"),
        shell("touch remote.git/hooks/update"),
    ]);
    for result in results {
        assert_has(&result, "blocked by the sandbox");
    }
    assert_eq!([project.read("tools/hooks/pre-commit"), project.read("push.sh")], ["safe"; 2]);
    assert!(!project.path("later.gitconfig").exists());
    let [moved] = bench.run([shell("touch tools/new && mv vendor/lib moved")]);
    assert_eq!(moved, "[exit code 0, no output]");
}

#[test]
fn a_guarded_file_that_a_kill_has_left_is_set_aside_at_the_next_start() {
    let Some(bench) = sandboxed_repository() else { return };
    let running = bench.start(&[shell("echo .. > .git/commondir; sleep 600")]);
    wait_until("the file", || bench.project.path(".git/commondir").exists());
    running.kill();
    bench.project.run(&["plan", "resume"]).exits(3);
    assert!(!bench.project.path(".git/commondir").exists());
    assert!(bench.project.path(".git/commondir.blocked").exists());
}

#[test]
#[cfg(target_os = "linux")]
fn an_approved_command_answers_no_question_from_outside_its_session() {
    let bench = Bench::new("permissions: {shell: allow}");
    let waiting = bench.ask(write("../outside", "x"));
    let id = waiting["question_id"].as_str().unwrap();
    // It answers only once its parent has gone, while the engine waits for the command.
    let answers = format!(
        "until [ -e orphaned ]; do sleep 0.02; done; {BINARY} --trust inbox answer {id} allow; touch ended"
    );
    let [said] = bench.run([shell(&format!(
        "(setsid env -i HOME=$HOME /bin/sh -c '{answers}' >said 2>&1 &); touch orphaned
         until [ -e ended ]; do sleep 0.02; done; cat said"
    ))]);
    assert_has(&said, "may not steer");
    bench.project.run(&["inbox"]).stdout_has(id);
    assert!(!bench.project.path("../outside").exists());
}

#[test]
#[cfg(target_os = "linux")]
fn the_engine_refuses_such_a_command_whatever_client_it_brings() {
    let bench = Bench::new("permissions: {shell: allow}");
    bench.project.write(
        "client.py",
        "import os, socket, time
while not os.path.exists('orphaned'): time.sleep(0.02)
own = socket.socket(socket.AF_UNIX); own.connect('.reyn/state/owner.sock')
lines = own.makefile(); lines.readline(); own.sendall(b'\"stop\"\\n'); print(lines.readline())",
    );
    let [said] = bench.run([shell(
        "python=$(python3 -c 'import sys; print(sys.executable)')
         (setsid env -i /bin/sh -c \"$python client.py; touch ended\" >said 2>&1 &); touch orphaned
         until [ -e ended ]; do sleep 0.02; done; cat said",
    )]);
    assert_has(&said, "may not steer");
}

#[test]
fn a_sandboxed_command_finds_no_socket_outside_its_folders() {
    let Some(bench) = sandboxed_repository() else { return };
    let (outside, inside) =
        (bench.project.home.join("daemon.sock"), bench.project.path("own.sock"));
    let _listeners = [outside, inside].map(|path| UnixListener::bind(path).unwrap());
    let [outside, inside] = bench.run([shell("test -S ~/daemon.sock"), shell("test -S own.sock")]);
    assert_has(&outside, "exit code 1");
    assert_eq!(inside, "[exit code 0, no output]");
}
