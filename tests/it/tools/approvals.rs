use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::{
    ALLOW_ALL, Bench, Call, RUN_PLAN, answer, assert_has, edit, question, read, shell, write,
    write_plan,
};
use crate::support::{Model, Project, Reply};

/// A plan of steps that each make one call, and answer with its result.
fn side_by_side(calls: Vec<Call<'static>>) -> (Model, Project) {
    let step = |(index, call): (usize, &Call)| json!({"id": format!("s{index}"), "description": format!("task-{index}."), "tools": [call.0]});
    let steps = calls.iter().enumerate().map(step).collect();
    let model = Model::start(move |request| {
        let index = (0..calls.len()).find(|index| request.contains(&format!("task-{index}.")));
        let (tool, arguments) = &calls[index.unwrap()];
        request.tool_results().first().map_or_else(|| Reply::tool(tool, arguments), Reply::text)
    });
    let project = Project::new(&model);
    write_plan(&project, &steps);
    (model, project)
}

#[test]
fn a_write_shows_its_diff_and_waits() {
    let bench = Bench::new("");
    bench.project.write("note", "keep\nold\n");
    let question = bench.ask(edit("note", "old", "new"));
    assert_eq!(question["ask"]["diff"], "--- note\n+++ note\n@@ -1,2 +1,2 @@\n keep\n-old\n+new\n");
    bench.project.run(&["inbox"]).stdout_has("+new").stdout_has("always");
    assert_eq!(bench.project.read("note"), "keep\nold\n");
    bench.answer(&question, "allow");
    assert_eq!(bench.project.read("note"), "keep\nnew\n");
}

#[test]
fn allow_covers_one_call() {
    let bench = Bench::new("");
    let call = shell("echo ran >> runs");
    let first = question(&bench.start(&[call.clone(), call]).wait().exits(3));
    answer(&bench.project, &first, "allow").exits(3);
    assert_eq!(bench.project.read("runs"), "ran\n");
}

#[test]
fn always_covers_that_command_and_nothing_joined_to_it() {
    let bench = Bench::new("");
    bench.answer(&bench.ask(shell("echo hi")), "always");
    assert_eq!(bench.run([shell("echo hi")]), ["hi\n"]);
    for rest in ["; touch x", " && touch x", " | tee x", "\ntouch x", " > x", " $(touch x)"] {
        bench.ask(shell(&format!("echo hi{rest}")));
    }
    assert!(!bench.project.path("x").exists());
}

#[test]
fn always_covers_one_path_in_one_project() {
    let mut bench = Bench::new("");
    bench.answer(&bench.ask(write("a", "1")), "always");
    bench.run([edit("./a", "1", "2")]);
    assert_eq!(bench.project.read("a"), "2");
    bench.ask(write("ab", "1"));
    let copy = bench.project.root.with_file_name("copy");
    fs::rename(&bench.project.root, &copy).unwrap();
    bench.project.root = copy;
    bench.ask(edit("a", "2", "3"));
}

#[test]
fn a_denial_and_its_reason_reach_the_model() {
    let bench = Bench::new("");
    let result = bench.answer(&bench.ask(shell("touch ran")), "deny use the staging folder");
    assert_has(&result, "denied");
    assert_has(&result, "use the staging folder");
    assert!(!bench.project.path("ran").exists());
}

#[test]
fn a_wrong_answer_lists_the_choices_and_leaves_the_question() {
    let bench = Bench::new("");
    let question = bench.ask(shell("echo hi"));
    answer(&bench.project, &question, "maybe")
        .exits(2)
        .stderr_has("allow, always, similar, plan, deny");
    assert_eq!(bench.answer(&question, "allow"), "hi\n");
}

#[test]
fn a_denied_permission_beats_a_saved_grant_and_a_given_answer() {
    let bench = Bench::new("");
    bench.answer(&bench.ask(shell("echo ran >> runs")), "always");
    let waiting = bench.ask(shell("echo other >> runs"));
    bench.project.config("permissions: {shell: deny}");
    answer(&bench.project, &waiting, "allow");
    bench.start(&[shell("echo ran >> runs")]).wait();
    assert_eq!(bench.project.read("runs"), "ran\n");
}

#[test]
fn a_file_that_changed_while_its_diff_waited_is_asked_about_again() {
    let bench = Bench::new("");
    bench.project.write("note", "old\n");
    let first = bench.ask(edit("note", "old", "mine"));
    bench.project.write("note", "old and theirs\n");
    let second = question(&answer(&bench.project, &first, "allow").exits(3));
    assert_has(second["ask"]["diff"].as_str().unwrap(), "-old and theirs");
    assert_eq!(bench.project.read("note"), "old and theirs\n");
    bench.answer(&second, "allow");
    assert_eq!(bench.project.read("note"), "mine and theirs\n");
}

#[test]
fn an_approval_does_not_follow_a_link_that_appeared_meanwhile() {
    let bench = Bench::new("");
    let first = bench.ask(write("note", "mine"));
    symlink("../beside", bench.project.path("note")).unwrap();
    answer(&bench.project, &first, "allow").exits(3);
    assert!(!bench.project.path("../beside").exists());
}

#[test]
fn other_branches_go_on_while_one_waits() {
    let (_model, project) = side_by_side(vec![shell("echo hi"), read("note")]);
    let run = project.write("note", "text").run(&RUN_PLAN).exits(3);
    let completed = run.events("plan_step_completed");
    assert_eq!(completed.iter().map(|event| &event["step_id"]).collect::<Vec<_>>(), ["s1"]);
    assert_eq!(question(&run)["step_id"], "s0");
}

#[test]
fn answers_in_reverse_order_each_reach_their_own_step() {
    let ask = |question| ("ask_user", json!({"question": question}));
    let (_model, project) = side_by_side(vec![ask("Colour?"), ask("Size?")]);
    let questions = project.run(&RUN_PLAN).exits(3).events("question_asked");
    project.run(&["inbox"]).stdout_has("Colour?").stdout_has("Size?");
    for question in questions.iter().rev() {
        answer(&project, question, &format!("for {}", question["ask"]["question"]));
    }
    let plan = questions[0]["plan_id"].as_str().unwrap();
    assert_eq!(project.run(&["plan", "result", plan, "s0"]).stdout, "for \"Colour?\"");
    assert_eq!(project.run(&["plan", "result", plan, "s1"]).stdout, "for \"Size?\"");
}

#[test]
fn parallel_edits_to_one_file_all_land() {
    let edits = (0..8).map(|n| edit("list", &format!("todo {n}"), &format!("done {n}")));
    let (_model, project) = side_by_side(edits.collect());
    let list = |word| (0..8).map(|n| format!("{word} {n}")).collect::<Vec<_>>().join("\n");
    project.config(ALLOW_ALL).write("list", list("todo")).run(&RUN_PLAN).success();
    assert_eq!(project.read("list"), list("done"));
}

#[test]
fn two_approved_edits_to_one_file_need_one_answer_each() {
    let (_model, project) = side_by_side(vec![edit("list", "a", "A"), edit("list", "b", "B")]);
    let asked = project.write("list", "a\nb\n").run(&RUN_PLAN).exits(3).events("question_asked");
    answer(&project, &asked[0], "allow");
    answer(&project, &asked[1], "allow").success();
    assert_eq!(project.read("list"), "A\nB\n");
}

#[test]
fn a_question_from_a_nested_skill_reaches_the_inbox() {
    let model = Model::start(|request| match request.tool_results()[..] {
        [result] => Reply::text(result),
        _ if request.tools() == ["shell"] => Reply::tool("shell", &shell("echo nested").1),
        _ => Reply::tool("run_skill", &json!({"skill": "inner", "input": "go"})),
    });
    let project = Project::new(&model);
    let skill = "---\nname: inner\ndescription: Inner\ntools: [shell]\n---\nRun it.";
    project.write(".agents/skills/inner/SKILL.md", skill);
    write_plan(&project, &json!([{"id": "outer", "description": "Go", "tools": ["run_skill"]}]));
    let run = project.run(&RUN_PLAN).exits(3);
    let question = question(&run);
    project
        .run(&["inbox"])
        .stdout_has("echo nested")
        .stdout_has(question["plan_id"].as_str().unwrap());
    let answers = answer(&project, &question, "allow").success().events("agent_message");
    assert_eq!(answers.last().unwrap()["text"], "nested\n");
}

#[test]
fn always_also_answers_others_that_wait_for_the_same_command() {
    let bench = Bench::new("");
    let first = bench.ask(shell("echo hi"));
    bench.ask(shell("echo hi"));
    let other = bench.ask(shell("echo other"));
    bench.answer(&first, "always");
    let waiting = bench.project.run(&["inbox", "--json"]).success().json();
    assert_eq!(waiting.iter().map(|item| &item["id"]).collect::<Vec<_>>(), [&other["question_id"]]);
}

#[test]
fn the_diff_of_a_file_of_secrets_holds_none_of_its_values() {
    let bench = Bench::new("");
    bench.project.write(".env", "API_KEY=sk-first\r\nsk-second\r\n");
    let question = bench.ask(edit(".env", "API_KEY=sk-first\nsk-second", "DEBUG=1"));
    let diff = question["ask"]["diff"].as_str().unwrap();
    assert!(diff.contains("-API_KEY=(hidden)\n-(hidden)\n+DEBUG=1"), "{diff}");
}
