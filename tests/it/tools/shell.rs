use std::fs;
use std::process::Command;

use rustix::process::Signal;

use super::{ALLOW_ALL, Bench, answer, assert_has, is_alive, question, shell, with};
use crate::support::{Running, wait_for, wait_until};

/// Leaves a child that ignores polite signals, names it in the file `pid`, and waits.
const LINGER: &str = "echo ran >> runs; trap '' TERM HUP; sleep 600 & echo $! > pid; wait";

fn lingering(bench: &Bench) -> (Running, String) {
    let running = bench.start(&[shell(LINGER)]);
    let written = || fs::read_to_string(bench.project.path("pid")).ok();
    let pid = wait_for("the command", || Some(written()?.strip_suffix('\n')?.to_owned()));
    assert!(is_alive(&pid));
    (running, pid)
}

#[track_caller]
fn wait_for_end(pid: &str) {
    wait_until("the command's child to end", || !is_alive(pid.trim()));
}

#[test]
fn the_model_reads_both_streams_and_the_exit_code() {
    let bench = Bench::new(ALLOW_ALL);
    let [folder, failed, silent, bytes, killed] = bench.run([
        shell("pwd"),
        shell("echo out; echo err >&2; exit 3"),
        shell("true"),
        shell(r"printf 'a\377b'"),
        shell("kill -KILL $$"),
    ]);
    assert_eq!(folder.trim_end(), bench.project.root.to_str().unwrap());
    assert!(failed.ends_with("out\nerr\n[exit code 3]"), "{failed}");
    assert_eq!(silent, "[exit code 0, no output]");
    assert_eq!(bytes, "a\u{fffd}b");
    assert_has(&killed, "exit code 137");
}

#[test]
fn a_command_has_no_input() {
    let [result] = Bench::new(ALLOW_ALL).run([shell("cat; echo at the end")]);
    assert_eq!(result, "at the end\n");
}

#[test]
fn a_command_sees_no_provider_key() {
    let models = "models: {spare: {model: openai/spare, api_key: '${ODD_NAME}'}}\n";
    let mut bench = Bench::new(&format!("{ALLOW_ALL}{models}"));
    for name in ["OPENAI_API_KEY", "TAVILY_API_KEY", "HF_TOKEN", "ODD_NAME"] {
        bench.project.env.insert(name.into(), format!("hunter2-{name}").into());
    }
    bench.project.env.insert("MY_SETTING".into(), "kept".into());
    let [environment] = bench.run([shell("env")]);
    assert_has(&environment, "MY_SETTING=kept");
    assert!(!environment.contains("hunter2"), "{environment}");
}

#[test]
fn a_timeout_ends_the_whole_group() {
    let bench = Bench::new(&format!("{ALLOW_ALL}limits: {{shell_timeout: 3}}"));
    let [result] = bench.run([shell(&format!("echo so far; {LINGER}"))]);
    assert_has(&result, "so far\n[timed out after 3.0s (limits.shell_timeout)");
    wait_for_end(&bench.project.read("pid"));
}

#[test]
fn background_jobs_end_with_their_command() {
    let bench = Bench::new(ALLOW_ALL);
    let [pid] = bench.run([shell("sleep 600 & echo $!")]);
    wait_for_end(&pid);
}

#[test]
#[cfg(target_os = "linux")]
fn a_job_in_a_group_of_its_own_ends_too() {
    let bench = Bench::new(ALLOW_ALL);
    let [pid] = bench.run([shell("set -m; sleep 600 & echo $!")]);
    wait_for_end(pid.lines().last().unwrap());
}

#[test]
fn endless_output_is_stopped_at_the_limit() {
    let [result] = Bench::new(ALLOW_ALL).run([shell("yes")]);
    assert_has(&result, "over the limit of 32 MiB");
    assert!(result.len() < 4096);
}

#[test]
fn a_command_that_cannot_be_shown_faithfully_is_refused() {
    let bench = Bench::new("");
    let [hidden, long] = bench.run([shell("echo a\rb \x1b[2K"), shell(&"x".repeat(131_000))]);
    assert_has(&hidden, "control characters");
    assert_has(&long, "over the limit");
}

#[test]
fn writes_are_confined_or_else_the_approval_warns() {
    let bench = Bench::new("");
    bench.project.write("../beside", "safe").write("../doomed", "safe");
    let command = "echo x > ../beside; rm ../doomed; echo x > ~/new; \
        echo in > inside && echo tmp > $TMPDIR/t && cat $TMPDIR/t ../beside 2> /dev/null";
    let question = bench.ask(shell(command));
    let result = bench.answer(&question, "allow");
    assert_eq!(bench.project.read("inside"), "in\n");
    if let Some(warning) = question["ask"]["warning"].as_str() {
        assert_has(warning, "No sandbox");
        assert_eq!(bench.project.read("../beside"), "x\n");
    } else {
        assert!(result.ends_with("tmp\nsafe"), "{result}");
        assert_eq!(bench.project.read("../doomed"), "safe");
        assert!(!bench.project.home.join("new").exists());
    }
}

#[test]
fn the_temporary_folder_is_removed_at_exit() {
    let [folder] = Bench::new(ALLOW_ALL).run([shell("touch $TMPDIR/t && echo $TMPDIR")]);
    assert_has(&folder, "reyn-");
    assert!(!fs::exists(folder.trim_end()).unwrap());
}

#[test]
fn discard_ends_the_whole_group() {
    let bench = Bench::new(ALLOW_ALL);
    let (mut running, pid) = lingering(&bench);
    let plan = running.wait_for_event("plan_started");
    bench.project.run(&["plan", "discard", plan["plan_id"].as_str().unwrap()]).success();
    wait_for_end(&pid);
}

#[test]
fn quitting_ends_the_whole_group_and_leaves_the_outcome_unknown() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let bench = Bench::new(ALLOW_ALL);
        let (running, pid) = lingering(&bench);
        running.signal(signal);
        running.wait();
        wait_for_end(&pid);
        bench.project.run(&["plan", "resume"]).exits(3);
        bench.project.run(&["inbox"]).stdout_has(LINGER).stdout_has("rerun");
        assert_eq!(bench.project.read("runs"), "ran\n");
    }
}

#[test]
fn recovery_ends_an_orphan_and_asks_about_its_outcome() {
    let bench = Bench::new(ALLOW_ALL);
    let (running, pid) = lingering(&bench);
    running.kill();
    assert!(is_alive(&pid), "the orphan should be there for recovery to find");
    let question = question(&bench.project.run(&["plan", "resume", "--json"]).exits(3));
    wait_for_end(&pid);
    assert_eq!(question["ask"]["action"], LINGER);
    answer(&bench.project, &question, "done").success();
    assert_eq!(bench.project.read("runs"), "ran\n");
}

#[test]
fn discarding_a_crashed_plan_ends_its_orphan() {
    let bench = Bench::new(ALLOW_ALL);
    let (mut running, pid) = lingering(&bench);
    let plan = running.wait_for_event("plan_started");
    running.kill();
    bench.project.run(&["plan", "discard", plan["plan_id"].as_str().unwrap()]).success();
    wait_for_end(&pid);
}

#[test]
fn a_copy_of_the_project_leaves_the_originals_command_alone() {
    let bench = Bench::new(ALLOW_ALL);
    let waits = "touch started; until [ -e go ]; do sleep 0.01; done; echo survived";
    let running = bench.start(&[shell(waits)]);
    wait_until("the command", || bench.project.path("started").exists());
    let (original, copy) = (&bench.project.root, bench.project.path("../copy"));
    // It complains of a socket on some systems, and copies the rest.
    Command::new("cp").arg("-R").args([original, &copy]).output().unwrap();
    assert!(copy.join(".reyn").is_dir());

    Running::start(bench.project.command(&["plan", "prune"]).current_dir(&copy)).wait().success();

    bench.project.write("go", "");
    running.wait().success();
    assert_eq!(bench.results(), ["survived\n"]);
}

#[test]
fn a_calls_own_timeout_counts_over_the_setting() {
    let bench = Bench::new(&format!("{ALLOW_ALL}limits: {{shell_timeout: 0.001}}"));
    let [longer, own, wrong] = bench.run([
        with(shell("sleep 0.1; echo done"), "timeout", 120_000),
        with(shell("sleep 600"), "timeout", "0.25"),
        with(shell("true"), "timeout", -1),
    ]);
    assert_eq!(longer, "done\n");
    assert_has(&own, "timed out after 250ms (the call's timeout)");
    assert_has(&wrong, "must be a number of seconds");
}

#[test]
fn git_waits_for_no_editor_and_no_password() {
    let mut bench = Bench::new(ALLOW_ALL);
    let waits = bench.project.write("waits", "#!/bin/sh\nsleep 600\n").path("waits");
    for name in ["EDITOR", "GIT_EDITOR", "GIT_ASKPASS", "SSH_ASKPASS"] {
        bench.project.env.insert(name.into(), waits.clone().into());
    }
    let [commit, password] = bench.run([
        shell(
            "chmod +x waits; git init -q; git config core.editor ./waits; git add waits; \
             git -c user.name=a -c user.email=a@example.com commit",
        ),
        shell("echo url=https://example.invalid | git -c credential.helper= credential fill"),
    ]);
    assert_has(&commit, "empty commit message");
    assert_has(&password, "terminal prompts disabled");
}

#[test]
fn the_model_reads_text_without_the_codes_that_drew_it() {
    let results = Bench::new(ALLOW_ALL).run([
        shell(r"printf '\033[1;31mré\033[0m\t\033]8;;file:///a\033\\link\033]8;;\007\r\n'"),
        shell(r"printf '10%%\r\033[K60%%\r100%%\r\033[K\nN\bNAME\n'"),
        shell(r"printf 'a\033]0;never closed\nb\0c'"),
    ]);
    assert_eq!(results, ["ré\tlink\n", "100%\nNAME\n", "a\nb␀c"]);
}

#[test]
fn pass_env_shows_a_hidden_variable_once_the_project_is_trusted() {
    let mut bench = Bench::new("shell: {pass_env: [MAPS_API_KEY, UNSET]}");
    bench.project.write_home(".reyn/config.yaml", ALLOW_ALL);
    for name in ["MAPS_API_KEY", "OTHER_API_KEY"] {
        bench.project.env.insert(name.into(), "key".into());
    }
    let show = || shell("echo $MAPS_API_KEY,$OTHER_API_KEY,${UNSET-unset}");
    bench.project.flags.retain(|flag| flag != "--trust");
    assert_eq!(bench.run([show()]), [",,unset\n"]);
    bench.project.flags.push("--trust".into());
    assert_eq!(bench.run([show()]), ["key,,unset\n"]);
}

#[test]
fn a_temporary_folder_that_a_kill_has_left_goes_at_the_next_start_and_no_other() {
    let model = crate::support::Model::always("no");
    let (killed, mut other) =
        (crate::support::Project::new(&model), crate::support::Project::new(&model));
    other.env.insert("XDG_DATA_HOME".into(), killed.env["XDG_DATA_HOME"].clone());
    let [(first, left), (_second, used)] = [&killed, &other].map(|project| {
        project.steps(
            "steps: [{id: a, run: 'touch $TMPDIR/f; printf $TMPDIR >t; mv t named; sleep 600'}]",
        );
        let running = project.spawn(&["plan", "run", "plan.yaml"]);
        crate::support::wait_until("its folder", || project.path("named").exists());
        (running, std::path::PathBuf::from(project.read("named")))
    });
    first.kill();
    assert!(left.exists());
    killed.run(&["plan", "resume"]).exits(3);
    assert!(!left.exists() && used.exists());
    other.run(&["stop"]).success();
}
