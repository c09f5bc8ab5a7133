//! Changes to files: recorded, shown and taken back.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::plans::step;
use crate::support::routing::{self, Route};
use crate::support::{Gate, Model, Project, Reply, Request, Running, wait_until};

const ALLOW_ALL: &str = "permissions: {write: allow, shell: allow, mcp: allow}\n";

/// Does what a step or a message says: `write PATH TEXT`, or else a command.
fn obey(request: &Request) -> Reply {
    let said = request.user().lines().last().unwrap_or_default();
    let said = Some(step(request)).filter(|step| !step.is_empty()).unwrap_or(said);
    if request.messages().last().is_some_and(|last| last["role"] == "tool") || said == "hello" {
        return Reply::text("done");
    }
    match said.strip_prefix("write ").and_then(|rest| rest.split_once(' ')) {
        Some((path, text)) => Reply::tool("read_file", &json!({"path": path}))
            .and_tool("write_file", &json!({"path": path, "content": text})),
        None => Reply::tool("shell", &json!({"command": said})),
    }
}

fn project() -> (Project, Model) {
    let model = routing::model(|_| Route::direct(), obey).capable();
    let project = Project::new(&model);
    project.config(ALLOW_ALL);
    (project, model)
}

fn lines(count: usize) -> String {
    (1..=count).map(|number| number.to_string() + "\n").collect()
}

impl Project {
    /// Each step is an id, what it does, and the step that it follows.
    fn write_steps(&self, steps: &[(&str, &str, &str)]) -> &Self {
        let step = |(id, does, after): &(&str, &str, &str)| {
            let after: Vec<_> = after.split_whitespace().collect();
            json!({"id": id, "description": does, "depends_on": after, "tools": ["shell", "read_file", "write_file"]})
        };
        let steps: Vec<_> = steps.iter().map(step).collect();
        self.write("../plan.json", json!({"goal": "Change files", "steps": steps}).to_string())
    }

    fn start_steps(&self, steps: &[(&str, &str, &str)]) -> (Running, String) {
        let mut running = self.write_steps(steps).spawn(&["plan", "run", "../plan.json", "--json"]);
        let id = running.wait_for_event("plan_started")["plan_id"].as_str().unwrap().to_owned();
        (running, id)
    }

    fn complete_steps(&self, steps: &[(&str, &str, &str)]) -> String {
        let (running, id) = self.start_steps(steps);
        running.wait().success();
        id
    }

    fn changed(&self, whose: &[&str]) -> Vec<String> {
        let files = self.run(&[&["diff", "--json"], whose].concat()).success().json();
        files.iter().map(|file| file["path"].as_str().unwrap().to_owned()).collect()
    }

    fn has(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }
}

#[test]
fn a_step_is_undone_alone_and_later_edits_stay() {
    let (project, _model) = project();
    project.write("a.txt", lines(30)).write("gone", "old\n");
    let id = project.complete_steps(&[
        (
            "one",
            "sed -i 's/^2$/two/' a.txt; rm gone; mkdir new; echo n >new/file; chmod +x a.txt",
            "",
        ),
        ("two", "sed -i 's/^15$/fifteen/' a.txt", "one"),
        ("three", "write notes/b.txt written", "two"),
    ]);
    project.write("a.txt", project.read("a.txt") + "mine\n");
    let edited = project.read("a.txt");
    assert_eq!(project.changed(&[]), ["a.txt", "gone", "new/file", "notes/b.txt"]);

    let preview = project.run(&["undo", &id, "one", "--preview"]).success();
    preview.stdout_has("restore  a.txt  (unsure)\n  recreate gone  (unsure)\n  delete   new/file");
    assert_eq!(project.read("a.txt"), edited);
    project.run(&["undo", &id[..3], "on"]).success().stderr_has("one: a.txt, gone, new/file");
    assert_eq!(project.read("a.txt"), edited.replace("two", "2"));
    assert_eq!(project.path("a.txt").metadata().unwrap().permissions().mode() & 0o111, 0);
    assert!(project.read("gone") == "old\n" && !project.has("new") && project.has("notes/b.txt"));
    assert_eq!(project.plans()[0]["status"], "completed");
    project.run(&["undo", &id, "one"]).exits(1).stderr_has("no changes to undo");

    assert_eq!(project.run(&["redo", "--json"]).success().events("changes_redone").len(), 1);
    assert!(project.read("a.txt") == edited && project.has("new/file") && !project.has("gone"));
    project.run(&["redo"]).exits(1).stderr_has("no undo to take back");
    project.run(&["undo"]).success();
    assert!(project.read("a.txt") == lines(30) + "mine\n" && !project.has("notes"));
    assert_eq!(fs::read_dir(project.path(".git")).unwrap().count(), 0);
}

#[test]
fn a_conflict_names_the_file_and_changes_nothing() {
    let (project, model) = project();
    project.write("a.txt", "old\n");
    let id = project.complete_steps(&[("one", "echo new >a.txt; echo b >b.txt", "")]);
    project.write("a.txt", "mine\n");
    let calls = model.requests().len();
    for command in [
        &["undo"][..],
        &["undo", "--preview"],
        &["plan", "retry", &id, "one", "--undo"],
        &["plan", "discard", &id, "--undo"],
    ] {
        project.run(command).exits(1).stderr_has("conflict in a.txt");
    }
    assert!(project.read("a.txt") == "mine\n" && project.has("b.txt"));
    assert_eq!((model.requests().len(), project.plans().len()), (calls, 1));
    project.run(&["undo", "nope"]).exits(2).stderr_has("no plan \"nope\"");
    project.run(&["diff", &id, "nope"]).exits(2).stderr_has("the steps are one");
    project.run(&["diff", "99999"]).exits(2).stderr_has("no turn 99999");
}

#[test]
fn git_takes_the_diff_which_leaves_out_the_users_edit_between_two_commands() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = Model::start(move |request| match step(request) {
        second if second.contains("ln -s") => obey(request).after(&held),
        _ => obey(request),
    });
    let project = Project::new(&model);
    project.config(ALLOW_ALL).write("a.txt", lines(30)).write("../copy/a.txt", lines(30));
    let (running, id) = project.start_steps(&[
        ("one", r"sed -i 's/^1$/one\r/' a.txt; printf 'x\0y' >blob", ""),
        ("two", "echo last >>a.txt; ln -s blob link", "one"),
    ]);
    model.wait_for(|request| step(request).contains("ln -s"));
    project.write("a.txt", project.read("a.txt").replace("15", "mine")).write("own.txt", "mine");
    gate.open();
    running.wait().success();
    assert_eq!(project.changed(&[&id]), ["a.txt", "blob", "link"]);

    project.write("../patch", project.run(&["diff"]).success().stdout);
    let mut git = Command::new("git");
    git.args(["apply", "--whitespace=nowarn", "../patch"]).current_dir(project.path("../copy"));
    assert!(git.env_clear().envs(&project.env).status().unwrap().success());
    assert_eq!(project.read("../copy/a.txt"), lines(30).replacen('1', "one\r", 1) + "last\n");
    assert_eq!(project.read("../copy/link"), "x\0y");
}

#[test]
fn a_change_of_overlapping_commands_is_undone_only_with_all_of_them() {
    let (project, _model) = project();
    let wait = |file| format!("until [ -e {file} ]; do sleep 0.01; done");
    let id = project.complete_steps(&[
        ("left", &format!("touch .git/left; {}", wait("both")), ""),
        ("right", &format!("{}; echo x >both", wait(".git/left")), ""),
    ]);
    project.run(&["diff", &id, "left"]).success().stdout_has("b/both").stderr_has("right ran too");
    project.run(&["undo", &id, "right"]).exits(1).stderr_has("both changed while commands of");
    assert!(project.has("both"));
    project.run(&["undo", &id]).success();
    assert!(!project.has("both"));
}

#[test]
fn a_rerun_can_undo_the_steps_that_it_clears() {
    let (project, _model) = project();
    let id = project.complete_steps(&[
        ("a", "echo a >>log", ""),
        ("b", "echo b >>log", "a"),
        ("c", "echo c >>log", "b"),
    ]);
    let preview = project.run(&["plan", "retry", &id, "b", "--undo", "--preview"]).success();
    preview.stdout_has("runs again: b, c").stdout_has("restore  log");
    project.run(&["plan", "retry", &id, "b", "--undo"]).success().stderr_has("b, c: log");
    project.run(&["plan", "resume", &id, "--from", "c", "--undo"]).success();
    assert_eq!(project.read("log"), "a\nb\nc\n");
    project.run(&["plan", "retry", &id, "c"]).success();
    assert_eq!(project.read("log"), "a\nb\nc\nc\n");
    project.run(&["plan", "discard", &id, "--undo"]).success();
    assert!(!project.has("log") && project.plans().is_empty());
}

#[test]
fn an_item_narrows_diff_undo_and_a_rerun() {
    let (project, _model) = project();
    let plan = r#"
goal: g
steps:
  - {id: list, run: "echo listed >>list.log; seq 3"}
  - {id: each, depends_on: [list], for_each: steps.list.lines, parallel: 1, run: 'echo x >>"f$ITEM"'}
  - {id: last, depends_on: [each], run: "echo last >>last.log"}
"#;
    let ran =
        project.write("plan.yaml", plan).run(&["plan", "run", "plan.yaml", "--json"]).success();
    let id = ran.events("plan_started")[0]["plan_id"].as_str().unwrap().to_owned();
    assert_eq!(project.changed(&[&id, "--item", "1", "--item", "3"]), ["f1", "f3"]);
    project.run(&["diff", &id, "each", "--item", "9"]).exits(2).stderr_has("no item \"9\"");
    project.run(&["undo", &id, "each", "--item", "1"]).success().stderr_has("each [1]: f1");
    project.run(&["plan", "retry", &id, "--item", "2", "--undo"]).success();
    // The items are listed again and keep their results, so their changes stay too.
    project.run(&["plan", "retry", &id, "list", "--undo"]).success();
    let files = ["f2", "f3", "list.log", "last.log"].map(|file| project.read(file));
    assert!(!project.has("f1") && files == ["x\n", "x\n", "listed\n", "last\n"], "{files:?}");
}

#[test]
fn running_work_is_undone_only_by_discarding_it() {
    let (project, _model) = project();
    let (running, id) = project.start_steps(&[("slow", "echo x >made; sleep 600", "")]);
    wait_until("the command's file", || project.has("made"));
    project.run(&["undo", &id]).exits(1).stderr_has("still running");
    project.run(&["plan", "retry", &id, "slow", "--undo"]).exits(2).stderr_has("plan pause");
    project.run(&["plan", "discard", &id, "--undo"]).success().stderr_has(": made");
    running.wait().exits(1);
    assert!(!project.has("made") && project.plans().is_empty());
}

#[test]
fn changes_outlive_a_discard_and_nothing_outlives_a_prune() {
    let (project, _model) = project();
    project.write("a.txt", "old\n");
    let discarded = project.complete_steps(&[("one", "echo new >a.txt", "")]);
    project.complete_steps(&[("one", "echo b >b.txt", "")]);
    project.run(&["plan", "discard", &discarded]).success();
    project.run(&["plan", "prune", "--older-than", "1"]).success();
    project.run(&["undo", &discarded, "one"]).success();
    assert_eq!(project.read("a.txt"), "old\n");
    project.run(&["plan", "prune"]).success();
    assert!(!project.has(".reyn/changes"));
    project.run(&["diff"]).success().stderr_has("no changes are recorded");
}

#[test]
fn a_turn_is_undone_its_model_is_told_once_and_its_conversation_takes_the_record_along() {
    let (project, model) = project();
    project.write(".gitignore", "secret\n").write("secret", "old");
    let first = project.run(&["run", "write secret new", "--json"]).success();
    let asked = &first.events("user_message_received")[0];
    project.run(&["run", "echo b >b.txt"]).success();
    project.run(&["plan", "prune"]).success();
    assert_eq!(project.changed(&[&asked["seq"].to_string()]), ["secret"]);
    project.run(&["undo"]).success();
    assert!(!project.has("b.txt") && project.read("secret") == "new");
    project.run(&["undo"]).success();
    assert_eq!(project.read("secret"), "old");

    let told = |words: &str| {
        project.run(&["run", "hello"]).success();
        model.requests().pop().unwrap().text().matches(words).count()
    };
    let undid = format!("The operator undid turn {}: secret.", asked["seq"]);
    assert_eq!([told(&undid), told(&undid)], [1, 1]);
    project.run(&["redo"]).success();
    assert_eq!(told(&undid.replace("undid", "redid")), 1);
    project.run(&["conversation", "rm", asked["conversation_id"].as_str().unwrap()]).success();
    assert!(!project.has(".reyn/changes"));
}

#[test]
fn a_step_that_goes_on_from_its_old_calls_is_told_of_an_undo() {
    let (project, model) = project();
    let id = project.complete_steps(&[("one", "echo a >a.txt", "")]);
    project.run(&["undo"]).success();
    project.run(&["plan", "tell", &id, "one", "hello"]).success();
    assert!(model.requests().pop().unwrap().user().contains(&format!("undid plan {id}: a.txt")));
}

#[test]
fn what_a_skill_changes_belongs_to_the_step_that_ran_it() {
    let model = Model::start(|request| match request.tool_results()[..] {
        [] => Reply::tool("shell", &json!({"command": "echo a >a.txt"})),
        _ => Reply::text("done"),
    });
    let project = Project::new(&model);
    let skill = "---\ndescription: Makes a file\ntools: [shell]\n---\nMake it";
    let plan = "goal: g\nsteps: [{id: outer, description: d, skill: make}]";
    project.config(ALLOW_ALL).write(".agents/skills/make/SKILL.md", skill).write("plan.yaml", plan);
    let started =
        project.run(&["plan", "run", "plan.yaml", "--json"]).success().events("plan_started");
    let id = started[0]["plan_id"].as_str().unwrap();
    assert_eq!(project.changed(&[id, "outer"]), ["a.txt"]);
    project.run(&["undo"]).success().stderr_has(&format!("undid plan {id}: a.txt"));
}

#[test]
fn an_mcp_tool_with_side_effects_is_tracked() {
    const SERVER: &str = r#"
while read -r line; do
  id=$(echo "$line" | sed -n 's/.*"id":\([0-9][0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) reply='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}';;
    *tools/list*) reply='"result":{"tools":[{"name":"make","inputSchema":{"type":"object"}}]}';;
    *tools/call*) echo made >made.txt; reply='"result":{"content":[]}';;
    *) reply='"error":{"code":-32601,"message":"unknown"}';;
  esac
  [ -z "$id" ] || echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$reply}"
done"#;
    let model = Model::replies([Reply::tool("mcp__own__make", &json!({})), Reply::text("done")]);
    let project = Project::new(&model);
    let servers =
        json!({"mcpServers": {"own": {"command": "sh", "args": [project.path("server.sh")]}}});
    project.config(ALLOW_ALL).write("server.sh", SERVER).write(".mcp.json", servers.to_string());
    project.run_plan("a +mcp__own__make").0.success();
    project.run(&["undo"]).success().stderr_has(": made.txt");
    assert!(!project.has("made.txt"));
}

#[test]
fn a_command_cut_short_by_a_kill_keeps_its_changes() {
    let (project, _model) = project();
    project.write("a.txt", "old\n");
    let (running, id) = project.start_steps(&[("slow", "echo new >a.txt; touch b; sleep 600", "")]);
    wait_until("the command's files", || project.has("b"));
    running.kill();
    project.run(&["diff", &id, "slow"]).success().stdout_has("-old\n+new").stderr_has("killed");
    project.write("later", "mine");
    project.run(&["undo"]).success();
    assert!(project.read("a.txt") == "old\n" && !project.has("b") && project.has("later"));
}

#[test]
fn an_undo_that_is_killed_is_rolled_back_at_the_next_start() {
    const FILES: usize = 400;
    let (project, _model) = project();
    project.complete_steps(&[(
        "one",
        &format!("for n in $(seq {FILES}); do echo $n >f$n; done"),
        "",
    )]);
    let count = || (1..=FILES).filter(|number| project.has(&format!("f{number}"))).count();
    let undo = project.spawn(&["undo"]);
    wait_until("the first deletion", || !project.has("f99"));
    undo.kill();
    let listed = project.changed(&[]).len();
    assert!([0, FILES].contains(&listed) && count() == listed, "{listed}, {}", count());
}

#[test]
fn past_a_limit_commands_run_untracked_and_that_is_said_once() {
    let (project, _model) = project();
    project.config(&format!("{ALLOW_ALL}undo: {{max_files: 2}}")).write("x", "").write("y", "");
    let steps = [("a", "echo a >a", ""), ("b", "echo b >b", "a"), ("c", "write c text", "b")];
    let (running, id) = project.start_steps(&steps);
    let notices: Vec<Value> = running.wait().success().events("notice");
    assert!(notices.len() == 1 && notices[0]["text"].to_string().contains("undo.max_files"));
    let preview = project.run(&["undo", &id, "--preview"]).success();
    preview.stdout_has("would:\n  delete   c\nCommands were not tracked");

    project.config(&format!("{ALLOW_ALL}undo: {{max_file: 100}}"));
    project.complete_steps(&[("a", "seq 100 >large; echo s >small", "")]);
    project.run(&["undo", "--preview"]).success().stdout_has("not recorded: large.");
    project.run(&["undo"]).success();
    assert!(project.has("large") && !project.has("small"));
}

#[test]
fn the_console_counts_shows_and_undoes_changes() {
    let (project, _model) = project();
    project.write("a.txt", "old\n").write_steps(&[("edit", "printf 'new\\nmore\\n' >a.txt", "")]);
    let mut console = project.console(140, 40);
    console.send("!echo typed >b.txt").wait_for("changed files: +1 −0");
    console.send("/diff").wait_for("│ +typed");
    console.press("u").wait_for("delete   b.txt");
    console.press("\r").wait_for("undid turn");
    assert!(!project.has("b.txt"));
    console.send("/redo").wait_for("redid turn");

    console.send("/plan run ../plan.json").wait_for("delivering result");
    console.wait_until("two rows' counts", |screen| screen.matches("+2 −1").count() == 2);
    console.press("\tv").wait_for("│ -old");
    console.press("u").wait_for("restore  a.txt");
    console.press("\r").wait_without("+2 −1");
    assert_eq!(project.read("a.txt"), "old\n");
    console.press("r").wait_for("undo first");
    console.press("u").wait_for("undo, and re-run");
    console.press("\r").wait_for("+2 −1");
}

#[test]
fn an_undo_leaves_what_may_be_the_only_copy_of_an_unrecorded_file() {
    let (project, _model) = project();
    project.config(&format!("{ALLOW_ALL}undo: {{max_file: 1000}}"));
    project
        .write("big", "x".repeat(2000))
        .write("data/rows", "y".repeat(2000))
        .write("moved", "some words");
    project.write("notes", "old").complete_steps(&[
        ("a", "gzip big; echo new > notes", ""),
        ("c", "tar czf data.tgz data; rm -r data; mv moved renamed; echo 1 > passing", "a"),
        ("d", "touch made; rm passing; chmod 444 big.gz; mv data.tgz rows.tgz", "c"),
    ]);
    project.run(&["undo", "--preview"]).success().stdout_has("No copy of big, data/rows was kept");
    project.run(&["undo"]).success();
    let exists = |name| project.path(name).exists();
    assert_eq!(["big.gz", "rows.tgz", "moved"].map(exists), [true; 3]);
    assert_eq!(["made", "renamed", "passing"].map(exists), [false; 3]);
    assert_eq!(project.read("notes"), "old");
}

#[test]
fn a_change_that_was_taken_back_by_hand_and_made_anew_is_shown_once() {
    let (project, _model) = project();
    let id = project.write("f", "old\n").complete_steps(&[("a", "echo $$ > f", "")]);
    project.write("f", "old\n").run(&["plan", "retry", &id, "a"]).success();
    let diff = project.run(&["diff", &id]).success().stdout;
    assert!(diff.matches("\n-old\n").count() == 1 && diff.ends_with(&project.read("f")), "{diff}");
}
