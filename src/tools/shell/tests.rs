//! A step's own commands, on this machine and through the launchers that `tests/cluster` serves.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;

use super::StepScript;
use crate::{ArmedCall, CallerContext, Tools};
use reyn_host::config::Config;
use reyn_protocol::{Sink, ToolResult};

/// `timeout` moves to a process group of its own.
const LINGER: &str = "timeout 600 sh -c 'echo $$ > pid.new; mv pid.new pid; exec sleep 600'; true";

struct Bench {
    tools: Tools,
    root: PathBuf,
    _folder: TempDir,
}

/// `slurm` and `ssh` where they are served, and a launcher that is always there.
fn launchers() -> Vec<Bench> {
    let mut launchers = vec![json!(["sh", "-c", "echo Welcome; cd /; exec \"$@\"", "login"])];
    launchers.extend(
        cluster().into_iter().flat_map(|dir| {
            [slurm(&dir, "--quiet"), json!(format!("ssh -F {dir}/ssh_config box"))]
        }),
    );
    launchers.iter().map(Bench::new).collect()
}

fn cluster() -> Option<String> {
    let dir = env::var("REYN_TEST_CLUSTER").ok();
    if dir.is_none() {
        assert!(env::var_os("REYN_TEST_SYSTEM").is_none(), "Slurm and sshd are required");
        eprintln!("skipped for Slurm and ssh: run this under tests/cluster");
    }
    dir
}

fn slurm(dir: &str, option: &str) -> serde_json::Value {
    json!(["env", format!("SLURM_CONF={dir}/slurm.conf"), "srun", option])
}

fn all() -> Vec<Bench> {
    [Bench::new(&json!([]))].into_iter().chain(launchers()).collect()
}

fn script(command: &str) -> StepScript {
    StepScript { command: command.into(), runner: Some("it".into()), ..StepScript::default() }
}

async fn run(armed: ArmedCall) -> ToolResult {
    armed.run(&(Arc::new(drop) as Sink)).await
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("gave up waiting for {what}");
}

async fn until_ended(pid: &str) {
    let state = || std::process::Command::new("ps").args(["-o", "state=", "-p", pid]).output();
    until("the command's end", || matches!(state().unwrap().stdout[..], [] | [b'Z', ..])).await;
}

impl Bench {
    fn new(launcher: &serde_json::Value) -> Self {
        let folder = TempDir::with_prefix("it's a folder ").unwrap();
        let settings = json!({"runners": {"it": {"launcher": launcher}}});
        let config = Arc::new(Config::for_tests(folder.path(), &settings.to_string()));
        let (tools, root) = (Tools::new(&config, &Arc::default()), config.project.root());
        Self { tools, root, _folder: folder }
    }

    async fn arm(&self, script: StepScript) -> ArmedCall {
        self.tools.prepare_script(script).await.unwrap().arm().unwrap()
    }

    async fn run(&self, script: StepScript) -> ToolResult {
        run(self.arm(script).await).await
    }

    /// The process that [`LINGER`] leaves, once it runs.
    async fn lingerer(&self) -> String {
        until("the command", || self.root.join("pid").exists()).await;
        fs::read_to_string(self.root.join("pid")).unwrap().trim().to_owned()
    }
}

#[tokio::test]
async fn values_arrive_unchanged_and_a_run_gives_exactly_its_output() {
    let long = "é'".repeat(64 * 1024 / 3);
    let values =
        ["it's \"a\" $(touch x) `b` \\ * !", "-n", "", "a\r\nb\n\n", "日本\x01\x1b[0m\x7f", &long];
    let command = "echo noise >&2; pwd -P; printf '%s|' \"$V0\" \"$V1\" \"${V2?}\" \"$V3\" \"$V4\" \"$V5\" $#; cat";
    for bench in all() {
        let variables =
            (0..).zip(values).map(|(n, value)| (format!("V{n}"), value.into())).collect();
        let result = bench.run(StepScript { variables, ..script(command) }).await;
        let expected = format!("{}\n{}|0|", bench.root.display(), values.join("|"));
        assert!(result == ToolResult::ok(expected), "{:.400}", result.output);
        assert_eq!(bench.run(script("true")).await, ToolResult::ok(""));
    }
}

#[tokio::test]
async fn a_failure_gives_its_status_first_and_a_check_merges_its_streams() {
    // To ssh, 255 also means that the connection broke.
    let command = r"echo out; printf '\033[1merr\n' >&2; exit 255";
    for bench in all() {
        let failed = bench.run(script(command)).await;
        assert!(failed.is_error && !failed.is_lost, "{failed:?}");
        assert!(
            failed.output.starts_with("exit code 255\n") && failed.output.contains("\nerr\n"),
            "{failed:?}"
        );
        assert!(failed.output.ends_with("\nout\n"), "{failed:?}");
        let check = bench.run(StepScript { is_check: true, ..script(command) }).await;
        assert!(
            check.output.starts_with("out\nerr\n") && check.output.ends_with("[exit code 255]"),
            "{check:?}"
        );
    }
}

#[tokio::test]
async fn one_approval_serves_any_variables_and_no_other_runner() {
    let bench = Bench::new(&json!(["env"]));
    let prepare = async |runner: &str, value: &str| {
        let (runner, variables) = (Some(runner.into()), vec![("ITEM".into(), value.into())]);
        let prepared =
            bench.tools.prepare_script(StepScript { variables, runner, ..script("ls") }).await;
        prepared.map(|prepared| prepared.approval.unwrap()).map_err(|refusal| refusal.output)
    };
    assert_eq!(prepare("it", "a").await.unwrap(), prepare("it", "b").await.unwrap());
    assert_ne!(prepare("it", "a").await.unwrap().grant, prepare("local", "a").await.unwrap().grant);
    assert!(prepare("it", "a\0").await.unwrap_err().contains("$ITEM holds a NUL"));
    assert!(prepare("other", "a").await.unwrap_err().contains("the runners are it, local"));
}

#[tokio::test]
async fn a_steps_shell_calls_go_through_its_runner() {
    let bench = Bench::new(&json!(["env", "WHERE=there"]));
    let caller = CallerContext { runner: Some("it".into()), ..CallerContext::default() };
    let call = bench.tools.prepare("shell", r#"{"command": "echo $WHERE"}"#, &caller).await;
    assert_eq!(run(call.unwrap().arm().unwrap()).await, ToolResult::ok("there\n"));
}

#[tokio::test]
async fn dropping_a_run_or_its_timeout_ends_the_command() {
    for bench in all() {
        let running = tokio::spawn(run(bench.arm(script(LINGER)).await));
        let pid = bench.lingerer().await;
        running.abort();
        until_ended(&pid).await;
        let late =
            bench.run(StepScript { timeout: Some(3.0), ..script("echo $$; sleep 600") }).await;
        assert!(late.output.starts_with("timed out after 3.0s") && !late.is_lost, "{late:?}");
        until_ended(late.output.lines().last().unwrap()).await;
    }
}

#[tokio::test]
async fn a_broken_connection_is_an_unknown_outcome_and_ends_the_command() {
    for bench in launchers().into_iter().skip(1) {
        let armed = bench.arm(script(LINGER)).await;
        let launcher = Pid::from_raw(armed.process().unwrap().id).unwrap();
        let running = tokio::spawn(run(armed));
        let pid = bench.lingerer().await;
        kill_process(launcher, Signal::KILL).unwrap();
        let lost = running.await.unwrap();
        assert!(lost.is_lost && lost.is_error, "{lost:?}");
        until_ended(&pid).await;
    }
}

#[tokio::test]
async fn a_launcher_that_fails_before_the_command_is_a_plain_failure() {
    let failed = Bench::new(&json!(["no-such-launcher"])).run(script("true")).await;
    assert!(failed.is_error && !failed.is_lost, "{failed:?}");
    assert!(failed.output.starts_with("the runner it did not start"), "{failed:?}");
    assert!(failed.output.contains("no-such-launcher"), "{failed:?}");
}

#[tokio::test]
async fn time_in_slurms_queue_is_not_counted_and_a_dropped_job_leaves_it() {
    let Some(dir) = cluster() else { return };
    let later = Bench::new(&slurm(&dir, "--begin=now+4"));
    assert_eq!(
        later.run(StepScript { timeout: Some(3.0), ..script("echo ran") }).await,
        ToolResult::ok("ran\n")
    );

    let is_queued = || {
        let queue =
            std::process::Command::new("squeue").args(["-h", "-t", "PD", "-o", "%r"]).output();
        String::from_utf8(queue.unwrap().stdout).unwrap().contains("JobHeld")
    };
    let held = Bench::new(&slurm(&dir, "--hold"));
    let running = tokio::spawn(run(held.arm(script("true")).await));
    until("the job", is_queued).await;
    running.abort();
    until("an empty queue", || !is_queued()).await;
}
