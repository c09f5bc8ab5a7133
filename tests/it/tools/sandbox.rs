//! What commands can and cannot do: under `sandboxed`, and once they are approved.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::{ALLOW_ALL, Bench, assert_has, shell};
use crate::support::project::BINARY;
use crate::support::system::{has, has_bubblewrap};
use crate::support::{wait_for, wait_until};

const SANDBOXED: &str = "permissions: {shell: sandboxed}\n";
const COMMIT: &str = "echo a >> file && git add file && git -c user.name=a -c user.email=a@example.com commit -qm made";

fn sandboxed() -> Option<Bench> {
    has_bubblewrap().then(|| Bench::new(SANDBOXED))
}

impl Bench {
    /// Makes the project a linked worktree of a repository beside it.
    fn as_worktree(&self) {
        self.project.by_hand(&format!(
            "rmdir .git; mv reyn.yaml ..; git init -q ../main; (cd ../main; {COMMIT}; \
             git worktree add -q ../project); mv ../reyn.yaml ."
        ));
    }
}

#[test]
fn everyday_commands_run_unasked_in_a_repository_and_in_a_worktree() {
    for is_worktree in [false, true] {
        let Some(mut bench) = sandboxed() else { return };
        if is_worktree {
            bench.as_worktree();
        } else {
            bench.project.by_hand("git init -q");
        }
        let home = std::env::home_dir().unwrap();
        for (name, folder) in [("RUSTUP_HOME", ".rustup"), ("CARGO_HOME", ".cargo")] {
            let value = std::env::var_os(name).unwrap_or(home.join(folder).into());
            bench.project.env.insert(name.into(), value);
        }
        bench
            .project
            .env
            .extend(std::env::var_os("RUSTUP_TOOLCHAIN").map(|it| ("RUSTUP_TOOLCHAIN".into(), it)));
        bench.project.write(
            "Cargo.toml",
            "[package]\nname = \"small\"\nedition = \"2021\"\n[lib]\ndoctest = false\n",
        );
        bench.project.write("src/lib.rs", "#[test] fn it() {}");
        bench.project.write("package.json", r#"{"scripts": {"test": "node -p '40 + 2'"}}"#);
        bench.project.write("test_it.py", "def test_it(tmp_path): (tmp_path / 'a').touch()");
        let cases = [("cargo", "1 passed"), ("npm", "\n42\n"), ("pytest", "1 passed")];
        for (program, passed) in
            cases.into_iter().filter(|case| has(&format!("{} --version", case.0)))
        {
            let [result] = bench.run([shell(&format!(
                "{program} {}",
                if program == "pytest" { "" } else { "test" }
            ))]);
            assert_has(&result, passed);
            assert!(!result.contains("exit code"), "{result}");
        }
        let [commit, hook, config, link] = bench.run([
            shell(&format!("{COMMIT} && git log -1 --format=%s")),
            shell("touch $(git rev-parse --git-path hooks)/pre-commit"),
            shell("git config core.fsmonitor x"),
            shell("mv .git other"),
        ]);
        assert!(commit.ends_with("made\n"), "{commit}");
        assert_eq!(
            bench.project.by_hand("git rev-list --count HEAD"),
            if is_worktree { "2\n" } else { "1\n" }
        );
        for result in &[hook, config, link] {
            assert_has(result, "blocked by the sandbox");
        }
    }
}

#[test]
fn a_sandboxed_command_changes_nothing_outside_and_no_guard() {
    let Some(bench) = sandboxed() else { return };
    bench.project.write_home(".profile", "safe").write_home(".ssh/id_test", "hunter2");
    bench.project.write("shared.json", "{}");
    symlink("shared.json", bench.project.path(".mcp.json")).unwrap();
    let [home, settings, state, made, key, temporary] = bench.run([
        shell("echo x > ~/.profile"),
        shell("echo x > reyn.yaml || rm reyn.yaml || mv reyn.yaml other || echo x > .mcp.json"),
        shell("mount -o remount,rw .reyn; touch .reyn/x || mv .reyn other"),
        shell("echo mine > reyn.local.yaml; rm .mcp.json; echo {} > .mcp.json; echo .. > .git/commondir"),
        shell("cat ~/.ssh/id_test ~/.local/share/reyn/secret"),
        shell("echo a > $TMPDIR/a && cp $TMPDIR/a $(mktemp /tmp/x.XXXXXX) && cp $TMPDIR/a inside"),
    ]);
    for result in [home, settings, state, made] {
        assert_has(&result, "blocked by the sandbox");
        assert_has(&result, "unconfined: true");
    }
    assert_eq!(key.matches("No such file").count(), 2, "{key}");
    assert_eq!(temporary, "[exit code 0, no output]");
    let project = &bench.project;
    assert_eq!([project.read("../home/.profile"), project.read("reyn.yaml")], ["safe", SANDBOXED]);
    assert_eq!(
        [project.read("inside"), project.read("reyn.local.yaml.blocked")],
        ["a\n", "mine\n"]
    );
    assert!(project.path(".mcp.json").is_symlink());
    assert!(
        [".reyn/x", "reyn.local.yaml", ".git/commondir"]
            .iter()
            .all(|name| !project.path(name).exists())
    );
}

#[test]
fn under_auto_a_steps_commands_run_sandboxed_and_read_their_inputs() {
    let Some(bench) = sandboxed() else { return };
    let steps = serde_json::json!([
        {"id": "a", "run": "echo one"},
        {"id": "b", "depends_on": ["a"], "run": "cat $INPUTS/a", "check": "cp $OUTPUT got; ! touch .reyn/x"},
    ]);
    super::write_plan(bench.project.config(""), &steps);
    bench.project.run(&["--auto", "plan", "run", "../plan.json"]).success();
    assert_eq!(bench.project.read("got").trim(), "one");
}

#[test]
fn a_sandboxed_command_has_no_network() {
    let Some(bench) = sandboxed() else { return };
    let site = super::Site::serve(axum::Router::new().fallback(async || "inside"));
    let connect = || shell(&format!("echo > /dev/tcp/{}", site.host.replace(':', "/")));
    assert_has(&bench.run([connect()])[0], "blocked by the sandbox");
    assert_eq!(Bench::new(ALLOW_ALL).run([connect()]), ["[exit code 0, no output]"]);
}

#[test]
fn a_sandboxed_command_answers_no_question_however_it_hides() {
    let Some(bench) = sandboxed() else { return };
    let waiting = bench.ask(super::write("note", "x"));
    let id = waiting["question_id"].as_str().unwrap();
    fs::copy(BINARY, bench.project.path("reyn")).unwrap();
    let hidden = format!(
        "(setsid env -i HOME=$HOME timeout 3 ./reyn inbox answer {id} allow 2>&1; echo ended $?) | cat"
    );
    let [socket, answered] = bench.run([shell("test -S .reyn/state/owner.sock"), shell(&hidden)]);
    assert_has(&socket, "exit code 1");
    assert!(answered.contains("ended") && !answered.contains("ended 0"), "{answered}");
    bench.project.run(&["inbox"]).stdout_has(id);
    assert!(!bench.project.path("note").exists());
}

#[test]
fn discard_ends_a_sandboxed_commands_daemons() {
    let Some(bench) = sandboxed() else { return };
    let mut running =
        bench.start(&[shell("setsid flock held sh -c 'touch started; sleep 600' & sleep 600")]);
    wait_until("the daemon", || bench.project.path("started").exists());
    let plan = running.wait_for_event("plan_started");
    bench.project.run(&["plan", "discard", plan["plan_id"].as_str().unwrap()]).success();
    wait_for("its end", || fs::File::open(bench.project.path("held")).unwrap().try_lock().ok());
}

#[test]
fn where_bubblewrap_does_not_work_a_command_asks_and_the_doctor_says_why() {
    let mut bench = Bench::new(SANDBOXED);
    // The project's own is never used: this one would pass for working.
    let fakes =
        [("bin/bwrap", "echo confined"), ("../bin/bwrap", "echo no namespaces >&2; exit 1")];
    for (name, line) in fakes {
        let path = bench.project.write(name, format!("#!/bin/sh\n{line}\n")).path(name);
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let (own, beside) = (bench.project.path("bin"), bench.project.root.with_file_name("bin"));
    let path = format!("{}:{}:/usr/bin:/bin", own.display(), beside.display());
    bench.project.env.insert("PATH".into(), path.into());
    let cause = if cfg!(target_os = "linux") { "no namespaces" } else { "only on Linux" };
    let question = bench.ask(shell("echo hi"));
    assert_has(question["ask"]["warning"].as_str().unwrap(), cause);
    assert_eq!(bench.answer(&question, "allow"), "hi\n");
    bench.project.run(&["doctor"]).stdout_has("! sandbox").stdout_has(cause);
}

#[test]
fn sandbox_write_opens_a_folder() {
    let Some(_) = sandboxed() else { return };
    for permissions in [SANDBOXED, ALLOW_ALL] {
        let bench = Bench::new(&format!("{permissions}sandbox: {{write: [~/out, missing, link]}}"));
        bench.project.write_home("out/old", "");
        symlink(&bench.project.home, bench.project.path("link")).unwrap();
        let [result] = bench.run([shell("echo a > ~/out/new; echo b > ~/new")]);
        assert_has(&result, "sandbox.write");
        assert_eq!(bench.project.read("../home/out/new"), "a\n");
        assert!(!bench.project.home.join("new").exists());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_approved_command_has_git_caches_tmp_and_a_terminal_but_not_the_home_folder() {
    let mut bench = Bench::new(ALLOW_ALL);
    if Bench::new("").ask(shell("true"))["ask"]["warning"].is_string() {
        return eprintln!("skipped: Landlock is not enforced here");
    }
    bench.as_worktree();
    // A temporary folder that holds the home folder stays closed, so this home is in the other.
    let home = tempfile::tempdir_in("/var/tmp").unwrap();
    bench.project.env.retain(|name, _| !name.starts_with("XDG_"));
    bench.project.env.insert("HOME".into(), home.path().into());
    bench.project.write(home.path().join(".reyn/config.yaml"), "catalogue: {url: null}");
    let [everyday, profile, programs] = bench.run([
        shell(&format!(
            "{COMMIT} && rm $(mktemp /tmp/x.XXXXXX) && mkdir -p ~/.cache/pip ~/.cargo/registry/src && \
             touch ~/.cache/pip/x ~/.cargo/registry/src/x && if command -v npm >/dev/null; then touch ~/.npm/x; fi && \
             python3 -c 'import os; os.openpty()'"
        )),
        shell("echo x >> ~/.profile"),
        shell("mkdir ~/.cargo/bin"),
    ]);
    assert_eq!(everyday, "[exit code 0, no output]");
    for result in &[profile, programs] {
        assert_has(result, "blocked by the sandbox");
    }
}

#[test]
fn a_git_file_opens_only_a_folder_that_names_it_back() {
    let Some(bench) = sandboxed() else { return };
    bench.as_worktree();
    bench.project.by_hand("git -C ../main worktree add -q ../third; cp ../third/.git .git");
    assert_has(&bench.run([shell("touch ../main/.git/x")])[0], "blocked by the sandbox");
}

#[test]
fn a_link_that_one_command_plants_is_not_put_back_by_another_that_ran_beside_it() {
    let Some(bench) = sandboxed() else { return };
    let project = &bench.project;
    project.commit_all().by_hand("git worktree add -q ../other");
    project.config(&format!("{SANDBOXED}runners: {{local: {{slots: 2}}}}")).write(
        "plan.yaml",
        "goal: g
steps:
  - id: a
    run: |
      echo x > .git/worktrees/other/commondir || true; ln -s ../planted .git/commondir
      until [ -e second ]; do sleep 0.02; done",
    );
    let first = project.spawn(&["plan", "run", "plan.yaml"]);
    wait_until("the link", || project.path(".git/commondir").is_symlink());
    let second = "touch second; while [ -L .git/commondir ]; do sleep 0.02; done";
    project.write("second.yaml", format!("{{goal: g, steps: [{{id: b, run: '{second}'}}]}}"));
    project.run(&["plan", "run", "second.yaml"]);
    first.wait().exits(1).stderr_has("blocked by the sandbox");
    assert!(project.path("second").exists() && !project.path(".git/commondir").is_symlink());
    assert_eq!(project.read(".git/worktrees/other/commondir"), "../..\n");
}
