//! Rules for commands, and the answers that cover more than one call.

use serde_json::{Value, json};

use super::{
    ALLOW_ALL, Bench, RUN_PLAN, answer, assert_has, question, shell, with, write, write_plan,
};

fn waiting(bench: &Bench) -> Vec<Value> {
    bench.project.run(&["inbox", "--json"]).success().json()
}

#[test]
fn a_rule_allows_a_line_only_if_it_covers_all_of_it() {
    let bench = Bench::new("permissions: {commands: {allow: ['echo *', sort]}}");
    assert_eq!(bench.run([shell("echo b 2>&1 | sort && echo a")]), ["b\na\n"]);
    for line in ["echo a; touch x", "echo $(touch x)", "echo a > x", "A=b echo a"] {
        bench.ask(shell(line));
    }
    assert!(!bench.project.path("x").exists());
}

#[test]
fn a_denying_rule_beats_every_other_and_no_project_takes_it_away() {
    let bench =
        Bench::new("permissions: {shell: allow, commands: {allow: ['touch *'], deny: [pwd]}}");
    bench.project.write_home(".reyn/config.yaml", "permissions: {commands: {deny: 'touch *'}}");
    let [users, projects, unconfined, other] = bench.run([
        shell("echo $(touch x)"),
        shell("pwd"),
        with(shell("touch x"), "unconfined", true),
        shell("echo touch"),
    ]);
    assert_has(&users, "denied by the rule \"touch *\"");
    assert_has(&projects, "denied by the rule \"pwd\"");
    assert_has(&unconfined, "denied");
    assert_eq!(other, "touch\n");
    assert_has(
        bench.ask(shell("a=touch; $a x"))["ask"]["warning"].as_str().unwrap(),
        "cannot tell",
    );
    assert!(!bench.project.path("x").exists());
}

#[test]
fn what_spares_a_question_needs_trust() {
    let mut bench = Bench::new(
        "permissions: {shell: sandboxed, commands: {allow: ['*']}}\nsandbox: {write: ['~']}\n\
         runners: {box: {launcher: [env]}}",
    );
    bench.project.flags.retain(|flag| flag != "--trust");
    let run = bench.start(&[shell("true")]).wait().exits(3);
    for key in ["permissions.shell", "permissions.commands.allow", "sandbox.write", "runners.box"] {
        assert_has(&run.stderr, key);
    }
}

#[test]
fn a_mistake_in_the_guards_is_refused_with_its_line() {
    for (settings, cause) in [
        ("permissions: {write: sandboxed}", "only shell can be sandboxed"),
        ("permissions: {commands: [ls]}", "expected the lists allow and deny"),
        ("permissions: {commands: {deny: ['a && b']}}", "is no rule"),
        ("permissions: {commands: {deny: ['\"open']}}", "is no rule"),
        ("runners: {box: {slots: 0}}", "runners.box.slots"),
        ("runners: {local: {launcher: [ssh, box]}}", "your own machine"),
    ] {
        let run = Bench::new(settings).project.run(&["plan", "list"]).exits(2);
        run.stderr_has("reyn.yaml:1").stderr_has(cause);
    }
}

#[test]
fn similar_saves_a_rule_that_can_be_listed_and_taken_back() {
    let bench = Bench::new("");
    let first = bench.ask(shell("echo one"));
    bench.ask(shell("echo two"));
    let other = bench.ask(shell("echo three > x"));
    bench.project.run(&["inbox"]).stdout_has("similar commands: echo *");
    answer(&bench.project, &other, "similar").exits(2).stderr_has("allow, always, plan, deny");
    bench.answer(&first, "similar");
    assert_eq!(waiting(&bench).len(), 1);
    assert_eq!(bench.run([shell("echo four")]), ["four\n"]);
    bench.answer(&other, "always");

    let saved = bench.project.run(&["approvals", "list", "--json"]).success().json();
    let grants: Vec<_> = saved.iter().map(|item| &item["grant"]).collect();
    assert_eq!(grants, ["rule echo *", "shell echo three > x"]);
    let id = saved[0]["id"].as_str().unwrap();
    bench.project.run(&["approvals", "rm", id]).success();
    bench.project.run(&["approvals", "rm", id]).exits(2).stderr_has("no approval");
    bench.ask(shell("echo four"));
    bench.run([shell("echo three > x")]);
}

#[test]
fn plan_allows_one_tool_inside_the_project_for_one_plan() {
    let bench = Bench::new("");
    let elsewhere = bench.ask(write("elsewhere", "x"));
    let first = question(
        &bench.start(&[write("a", "1"), write("b", "2"), write("../c", "3"), shell("ls")]).wait(),
    );
    let outside = question(&answer(&bench.project, &first, "plan").exits(3));
    assert_eq!(bench.project.read("b"), "2");
    answer(&bench.project, &outside, "plan").exits(2);
    let command = question(&answer(&bench.project, &outside, "deny").exits(3));
    assert_eq!(command["ask"]["tool"], "shell");
    assert_eq!(waiting(&bench)[0]["id"], elsewhere["question_id"]);
    bench.ask(write("later", "x"));
    assert!(bench.project.run(&["approvals", "--json"]).success().json().is_empty());
}

#[test]
fn plan_settles_the_questions_of_the_plans_other_steps() {
    let bench = Bench::new("");
    *bench.calls.lock().unwrap() =
        crate::support::Reply::tool("shell", &json!({"command": "echo ran >> runs"}));
    let step = |id| json!({"id": id, "description": "Act", "tools": ["shell"]});
    write_plan(&bench.project, &json!([step("a"), step("b"), step("c")]));
    let asked = bench.project.run(&RUN_PLAN).exits(3).events("question_asked");
    assert_eq!(asked.len(), 3);
    answer(&bench.project, &asked[0], "plan").success();
    assert_eq!(bench.project.read("runs"), "ran\n".repeat(3));
}

#[test]
fn plan_covers_the_commands_of_later_steps_but_not_a_models() {
    let bench = Bench::new("");
    *bench.calls.lock().unwrap() = crate::support::Reply::tool("shell", &json!({"command": "ls"}));
    let steps = json!([
        {"id": "a", "for_each": [1, 2], "run": "echo ran >> runs"},
        {"id": "b", "depends_on": ["a"], "run": "echo last >> runs"},
        {"id": "c", "depends_on": ["b"], "description": "Act", "tools": ["shell"]},
    ]);
    write_plan(&bench.project, &steps);
    let first = question(&bench.project.run(&RUN_PLAN).exits(3));
    assert_eq!(question(&answer(&bench.project, &first, "plan").exits(3))["ask"]["action"], "ls");
    assert_eq!(bench.project.read("runs"), "ran\nran\nlast\n");
}

#[test]
fn an_unconfined_command_asks_every_time() {
    let bench = Bench::new(ALLOW_ALL);
    let call = || with(shell("echo x >> ~/new"), "unconfined", true);
    let asked = bench.ask(call());
    assert_eq!(waiting(&bench)[0]["choices"], json!(["allow", "deny"]));
    bench.answer(&asked, "allow");
    bench.ask(call());
    assert_eq!(bench.project.read("../home/new"), "x\n");
}

#[test]
fn auto_stays_with_its_work_and_lifts_no_deny() {
    let mut bench = Bench::new("permissions: {shell: deny}");
    bench.project.flags.push("--auto".into());
    let calls = [write("../outside", "x"), write("inside", "x"), shell("touch ran")];
    let outside = question(&bench.start(&calls).wait().exits(3));
    bench.project.flags.pop();
    assert_has(&bench.answer(&outside, "deny"), "denied");
    assert_eq!(bench.project.read("inside"), "x");
    bench.ask(write("later", "x"));
}
