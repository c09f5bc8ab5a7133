//! `--unattended`: nothing waits, and nothing joins a conversation.

use super::model;
use crate::support::plans::{CHAIN, stalling_once};
use crate::support::routing::{self, Route};
use crate::support::{Gate, Project, Reply};

const RUN: [&str; 5] = ["plan", "run", "plan.json", "--unattended", "--json"];

#[test]
fn a_question_fails_its_step_by_name_until_the_operator_attends() {
    let model = model(&Gate::new());
    let project = Project::new(&model);
    let run = project.plan("asks +shell; free").run(&RUN).exits(1);
    let error = run.events("plan_step_failed")[0]["error"].to_string();
    assert!(error.contains("unattended") && error.contains("echo asks"), "{error}");
    assert_eq!((run.events("plan_step_completed").len(), project.questions().len()), (1, 0));

    let id = run.json()[0]["plan_id"].as_str().unwrap().to_owned();
    project.run(&["plan", "resume", &id]).exits(1);
    project.run(&["plan", "resume", &id, "--unattended=false"]).exits(3);
    project.run(&["inbox", "answer", &project.wait_for_question(), "allow"]).success();
    assert_eq!(model.requests().len(), 3);
}

#[test]
fn a_review_or_a_spending_limit_fails_the_plan() {
    for (settings, named, calls) in [
        ("plan: {review: true}", "Start this plan?", 0),
        ("limits: {plan_tokens: 10}", "limits.plan_tokens", 1),
        ("limits: {day_tokens: 10}", "limits.day_tokens", 1),
    ] {
        let model = model(&Gate::new());
        let project = Project::new(&model);
        project.config(settings).plan(CHAIN).run(&RUN).exits(1).stderr_has(named);
        assert_eq!((model.requests().len(), project.questions().len()), (calls, 0), "{settings}");
    }
}

#[test]
fn it_neither_sees_a_conversation_nor_joins_one() {
    let model = routing::model(
        |_| Route::chitchat(),
        |request| Reply::text(format!("re {}", request.user())),
    );
    let project = Project::new(&model);
    project.run(&["run", "otters"]).success();
    project.run(&["run", "herons", "--unattended"]).success().stdout_has("re herons");
    assert!(!model.requests().pop().unwrap().contains("otters"));
    project.run(&["run", "and now"]).success();
    let last = model.requests().pop().unwrap();
    assert!(last.contains("re otters") && !last.contains("herons"));
    assert_eq!(project.answers(), ["re otters", "re and now"]);
}

#[test]
fn only_resume_with_its_id_continues_it() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    let mut running = project.plan(CHAIN).spawn(&RUN);
    let id = running.wait_for_event("plan_started")["plan_id"].as_str().unwrap().to_owned();
    model.wait_for_step("b");
    running.kill();
    project.run(&["plan", "resume"]).success();
    let mut console = project.plan("other").console(140, 40);
    console.send("/plan run plan.json").wait_for("out-other");
    assert_eq!(project.status_of(&id), "interrupted");
    project.run(&["plan", "resume", &id]).success().stdout_has("out-c");
    assert_eq!(model.steps(), ["a", "b", "other", "b", "c"]);
}
