//! Status lines in Japanese, and names in any script.

use crate::support::plans::output;
use crate::support::{Model, Project};

#[test]
fn status_lines_are_in_japanese_where_people_read_them_and_nowhere_else() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.config("output_language: ja").plan("step_1; step_2 step_1");
    let run = project.run(&["plan", "run", "plan.json"]).success();
    let id = project.plans()[0]["plan_id"].as_str().unwrap().to_owned();
    let lines = ["開始: The goal", "step_1 完了", "step_2 完了 — 結果を配送"]
        .map(|it| format!("[plan {id}] {it}"));
    assert_eq!(run.stderr.lines().collect::<Vec<_>>(), lines);
    project.console(140, 40).wait_for(&lines[2]);
    let conversation = project.events_of("plan_started")[0]["conversation_id"].clone();
    let shown = project.run(&["conversation", "show", conversation.as_str().unwrap()]).stdout;
    assert!(shown.contains(&lines[1]), "{shown}");
    assert!(!project.read(".reyn/agents/default/history.jsonl").contains("完了"));
    assert!(!project.run(&["plan", "run", "plan.json", "--json"]).stdout.contains("完了"));
    project
        .config("output_language: fr")
        .run(&["plan", "run", "plan.json"])
        .stderr_has("step_1 completed");
}

#[test]
fn agents_skills_plans_and_steps_are_named_in_any_script_and_either_spelling() {
    const APART: &str = "テ\u{3099}ータ";
    let model = Model::start(output);
    let project = Project::new(&model);
    project.run(&["agent", "new", APART]).success();
    project.run(&["agent", "show", APART]).success();
    project.run(&["skills", "new", "要約"]).success();
    project.config("permissions: {shell: allow}").write(
        format!(".agents/plans/{APART}.yaml"),
        "goal: g
steps:
  - {id: 調査, run: echo 甲}
  - {id: हिन्दी, depends_on: [調査], for_each: steps.調査.lines, run: 'cat $INPUTS/調査 > got'}
  - {id: データ, depends_on: [हिन्दी], skill: 要約, description: d}
  - {id: 𠮷, depends_on: [テ\u{3099}ータ], for_each: steps.テ\u{3099}ータ.lines, run: 'true'}",
    );
    project.run(&["--agent", "データ", "plan", "run", "データ"]).success();
    assert_eq!(project.read("got"), "甲\n");
    let id = project.events_of("plan_started")[0]["plan_id"].as_str().unwrap().to_owned();
    project.run(&["plan", "result", &id, APART]).success().stdout_has("out-");
    for bad in ["a/b", "あ い", "．．", "a\u{202e}", &"あ".repeat(65)] {
        project.run(&["agent", "new", bad]).exits(2).stderr_has("letters of any script");
    }
}
