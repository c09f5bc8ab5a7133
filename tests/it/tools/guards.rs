//! Keys, links, and the ways around a question.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use super::{Bench, answer, assert_has, edit, glob, read, shell, write};
use crate::support::project::BINARY;
use crate::support::routing::{self, Route};
use crate::support::{Project, Reply, Run, Running};
#[cfg(target_os = "linux")]
use {super::question, crate::support::wait_until};

#[test]
fn places_that_hold_keys_ask_also_when_the_project_is_the_home_folder() {
    let mut bench = Bench::new("");
    bench.project.write(".reyn/config.yaml", "catalogue: {url: null}");
    bench.project.env.insert("HOME".into(), bench.project.root.clone().into());
    let keys = [".ssh/work", ".aws/credentials", ".netrc", "dotfiles/kube/config", "old/id_rsa"];
    for name in &keys {
        _ = bench.project.write(name, "hunter2");
    }
    symlink("dotfiles/kube", bench.project.path(".kube")).unwrap();
    for name in keys {
        assert_has(bench.ask(read(name))["ask"]["warning"].as_str().unwrap(), "keys");
    }
    bench.project.write("notes", "hunter2");
    assert_eq!(bench.run([("grep", json!({"pattern": "hunter"}))]), ["notes:1:hunter2"]);
}

#[test]
fn hard_links_stay_one_file() {
    let bench = Bench::new("permissions: {write: allow}");
    bench.project.write("a", "old");
    fs::hard_link(bench.project.path("a"), bench.project.path("b")).unwrap();
    for result in bench.run([edit("a", "old", "new"), write("b", "new")]) {
        assert_has(&result, "hard links");
    }
    assert_eq!([bench.project.read("a"), bench.project.read("b")], ["old"; 2]);
}

#[test]
fn a_command_does_not_answer_for_the_operator_or_stop_its_engine() {
    let bench = Bench::new("permissions: {shell: allow}");
    let waiting = bench.ask(write("note", "x"));
    let reyn = format!("'{BINARY}' {}", bench.project.flags.join(" "));
    let allow = format!("{reyn} inbox answer {} allow", waiting["question_id"]);
    for result in bench.run([
        shell(&allow),
        shell(&format!("exec env -u REYN_COMMAND_OF {allow}")),
        shell(&format!("python3 -c 'import os, sys; os.setsid(); os.execvp(\"env\", sys.argv)' -u REYN_COMMAND_OF {allow} | cat")),
        shell(&format!("{reyn} stop")),
    ]) {
        assert_has(&result, "started by reyn's own work");
    }
    assert!(!bench.project.path("note").exists());
    assert_has(&bench.run([shell(&format!("{reyn} inbox"))])[0], "write_file");
}

#[test]
fn work_from_another_project_of_the_user_needs_trust_and_a_moved_one_does_not() {
    let mut bench = Bench::new("");
    bench.project.flags.retain(|flag| flag != "--trust");
    let asked = bench.ask(shell("touch ran"));
    let (original, clone) =
        (bench.project.root.clone(), bench.project.root.with_file_name("clone"));
    assert!(Command::new("cp").arg("-R").args([&original, &clone]).status().unwrap().success());
    bench.project.root.clone_from(&clone);
    answer(&bench.project, &asked, "allow").exits(2).stderr_has("--trust");
    assert!(!clone.join("ran").exists());
    bench.project.root.set_file_name("moved");
    fs::rename(original, &bench.project.root).unwrap();
    answer(&bench.project, &asked, "allow").success();
    assert!(bench.project.path("ran").exists());
}

#[test]
fn an_approval_that_came_with_a_clone_runs_nothing() {
    let mut bench = Bench::new("");
    bench.project.flags.retain(|flag| flag != "--trust");
    let asked = bench.ask(shell("touch ran"));
    let clone = bench.project.root.with_file_name("clone");
    let copy = Command::new("cp").arg("-R").args([&bench.project.root, &clone]).status();
    assert!(copy.unwrap().success());
    let answered = answer(&bench.project, &asked, "allow").success().events("question_answered");
    bench.project.root = clone;
    let (project, log) = (&bench.project, ".reyn/state/wal.jsonl");
    project.write(log, format!("{}{}\n", project.read(log), answered[0]));
    project.on_plan("resume", &[]).exits(2).stderr_has("--trust");
    assert!(!project.path("ran").exists());
    project.on_plan("resume", &["--trust"]).success();
    assert!(project.path("ran").exists());
}

#[test]
#[cfg(target_os = "linux")]
fn recovery_ends_the_jobs_of_a_command_that_ended_after_the_crash() {
    let bench = Bench::new("permissions: {shell: allow}");
    let line = "sleep 600 & echo $$ $! > new; mv new pids; until [ -e go ]; do sleep 0.01; done";
    let running = bench.start(&[shell(line)]);
    wait_until("the command", || bench.project.path("pids").exists());
    running.kill();
    let pids = bench.project.write("go", "").read("pids");
    let (leader, job) = pids.trim().split_once(' ').unwrap();
    wait_until("its shell's end", || !super::is_alive(leader));
    question(&bench.project.run(&["plan", "resume", "--json"]).exits(3));
    wait_until("its job's end", || !super::is_alive(job));
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn make_endless(path: &Path, is_fifo: bool) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    _ = fs::remove_file(path);
    if is_fifo {
        assert!(Command::new("mkfifo").arg(path).status().unwrap().success());
    } else {
        symlink("/dev/zero", path).unwrap();
    }
}

/// Reading without end would soon pass the limit, and abort.
fn in_little_memory(project: &Project, words: &[&str]) -> Run {
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -d 400000; exec \"$@\"", "sh", BINARY]).args(&project.flags);
    Running::start(limited.args(words).env_clear().envs(&project.env).current_dir(&project.root))
        .wait()
}

#[test]
fn no_file_that_reyn_reads_can_hold_it_up() {
    let bench = Bench::new("");
    let project = &bench.project;
    project.run(&["agent", "new", "helper"]).success();
    bench.answer(&bench.ask(shell("true")), "always");
    bench.ask(shell("false"));
    let others = [
        "reyn.yaml",
        ".mcp.json",
        "AGENTS.md",
        ".agents/skills/a/SKILL.md",
        ".reyn/memory/a.md",
        ".git/HEAD",
    ];
    let mut files =
        [files_under(&project.path(".reyn")), files_under(&project.home.join(".local/share"))]
            .concat();
    files.extend(others.map(|name| project.path(name)));
    for (file, is_fifo) in files.iter().flat_map(|file| [(file, true), (file, false)]) {
        let content = fs::read(file);
        make_endless(file, is_fifo);
        for words in
            [&["plan", "resume"][..], &["events"], &["approvals"], &["agent", "list"], &["skills"]]
        {
            // A failure shows which case it was.
            eprintln!("{} {is_fifo} {words:?}", file.display());
            let run = in_little_memory(project, words);
            assert!(matches!(run.status.code(), Some(0..=3)), "{run:?}");
            assert!(!run.stderr.contains("out of memory"), "{run:?}");
        }
        _ = fs::remove_file(file);
        if let Ok(content) = content {
            fs::write(file, content).unwrap();
        }
    }
}

#[test]
fn an_endless_ignore_file_holds_up_no_search_turn_or_skill() {
    let model = routing::model(|_| Route::direct(), |_| Reply::text("fine")).capable();
    let files = [
        ".gitignore",
        "src/.ignore",
        ".git/info/exclude",
        ".agents/skills/a/.ignore",
        "../own/commondir",
        "../common/info/exclude",
    ];
    for (rules, is_fifo) in files.into_iter().flat_map(|file| [(file, true), (file, false)]) {
        eprintln!("{rules} {is_fifo}");
        let (bench, talker) = (Bench::new(""), Project::new(&model));
        for project in [&bench.project, &talker] {
            let worktree = format!("gitdir: {}", project.path("../own").display());
            project.write("src/a.rs", "").write("src/lib/.git", worktree);
            project.write("../own/commondir", "../common");
            project.write(".agents/skills/a/SKILL.md", "---\ndescription: A\n---\nDo it");
            make_endless(&project.path(rules), is_fifo);
        }
        assert_has(&bench.run([glob("*.rs")])[0], "src/a.rs");
        in_little_memory(&talker, &["run", "hello"]).success().stdout_has("fine");
        in_little_memory(&talker, &["skills", "show", "a"]).success();
    }
}
