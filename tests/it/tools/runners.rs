//! A fan-out through the real Slurm and sshd that `tests/cluster` serves.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{RUN_PLAN, answer, assert_has, is_alive, question, write_plan};
use crate::support::engine::signal;
use crate::support::{Model, Project, Running, wait_for, wait_until};

/// Waits the first time that it runs, and names its process in a file.
const LINGER: &str = r#"echo ran >> "runs-$ITEM"; [ -e "pid-$ITEM" ] && exit
echo $$ > "new-$ITEM"; mv "new-$ITEM" "pid-$ITEM"; exec sleep 600"#;

/// Runs `test` in a project for each launcher, whose plan is `run` for each of `items`.
fn through_each(items: &Value, run: &str, test: impl Fn(&Project)) {
    let Ok(dir) = std::env::var("REYN_TEST_CLUSTER") else {
        assert!(std::env::var_os("REYN_TEST_SYSTEM").is_none(), "Slurm and sshd are required");
        return eprintln!("skipped: run this under tests/cluster");
    };
    let model = Model::always("unused");
    for program in ["srun".to_owned(), format!("ssh -F {dir}/ssh_config box")] {
        let project = Project::new(&model).with_env("SLURM_CONF", format!("{dir}/slurm.conf"));
        let noted = format!("echo $$ > launcher; exec {program} \"$@\"");
        let runner = json!({"launcher": ["sh", "-c", noted, "sh"], "slots": 2});
        let settings = json!({"permissions": {"shell": "allow"}, "runners": {"far": runner}});
        project.config(&settings.to_string());
        write_plan(&project, &json!([{"id": "a", "for_each": items, "run": run, "runner": "far"}]));
        test(&project);
    }
}

fn lingering(project: &Project, items: &[&str]) -> (Running, Vec<String>) {
    let running = project.spawn(&RUN_PLAN);
    let pid = |item| fs::read_to_string(project.path(format!("pid-{item}"))).ok();
    (running, items.iter().map(|item| wait_for("the command", || pid(item))).collect())
}

fn wait_for_ends(pids: &[String]) {
    wait_until("the remote commands to end", || !pids.iter().any(|pid| is_alive(pid.trim())));
}

#[test]
fn odd_values_arrive_unchanged_and_only_a_failed_item_runs_again() {
    let items = ["it's \"a\" $(touch hacked)", "-n", "two\nlines \\", "日本 *", "bad"];
    let run = r#"echo >> runs; [ "$ITEM" != bad ] || [ -e mended ] || { echo broken >&2; exit 255; }
printf '<%s>' "$ITEM""#;
    through_each(&json!(items), run, |project| {
        let failed =
            project.run(&RUN_PLAN).exits(1).stdout_has("exit code 255").stdout_has("broken");
        let id = failed.events("plan_started")[0]["plan_id"].as_str().unwrap().to_owned();
        let done = project.write("mended", "").run(&["plan", "resume", &id]).success();
        let results = items.map(|item| json!({"item": item, "output": format!("<{item}>")}));
        assert_eq!(serde_json::from_str::<Value>(&done.stdout).unwrap(), json!(results));
        assert_eq!(project.read("runs").len(), items.len() + 1);
        assert!(!project.path("hacked").exists());
    });
}

#[test]
fn discard_ends_the_remote_commands_and_starts_none_that_waits_for_a_slot() {
    through_each(&json!(["a", "b", "c"]), LINGER, |project| {
        let mut running = project.spawn(&RUN_PLAN);
        let pids = wait_for("two commands", || {
            let read = |item| fs::read_to_string(project.path(format!("pid-{item}")));
            Some(["a", "b", "c"].iter().flat_map(read).collect::<Vec<_>>())
                .filter(|it| it.len() > 1)
        });
        let plan = running.wait_for_event("plan_started");
        project.run(&["plan", "discard", plan["plan_id"].as_str().unwrap()]).success();
        wait_for_ends(&pids);
        assert_eq!(running.wait().events("tool_started").len(), 2);
    });
}

#[test]
fn a_killed_engine_ends_the_remote_commands_and_recovery_asks() {
    through_each(&json!(["a", "b"]), LINGER, |project| {
        let (running, pids) = lingering(project, &["a", "b"]);
        running.kill();
        wait_for_ends(&pids);
        let asked = project.run(&["plan", "resume", "--json"]).exits(3).events("question_asked");
        assert_eq!(
            asked.iter().map(|it| &it["ask"]["type"]).collect::<Vec<_>>(),
            ["unknown_outcome"; 2]
        );
        assert_eq!(project.read("runs-a") + &project.read("runs-b"), "ran\nran\n");
    });
}

#[test]
fn a_broken_connection_asks_before_the_command_runs_again() {
    through_each(&json!(["a"]), LINGER, |project| {
        let (running, pids) = lingering(project, &["a"]);
        signal(project.read("launcher").trim().parse().unwrap(), Signal::KILL);
        let asked = question(&running.wait().exits(3));
        assert_has(&asked["ask"].to_string(), "unknown_outcome");
        wait_for_ends(&pids);
        assert_eq!(project.read("runs-a"), "ran\n");
        answer(project, &asked, "rerun").success();
        assert_eq!(project.read("runs-a"), "ran\nran\n");
    });
}
