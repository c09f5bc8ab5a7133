use serde_json::{Value, json};

use super::{RUN_PLAN, answer, assert_has, question, write_plan};
use crate::support::{Model, Project, Reply, Request};

/// A step that never ends: each reply costs 100 tokens and reads the file that `path` names.
fn endless(settings: &str, path: fn(&Request) -> String) -> (Model, Project) {
    let model = Model::start(move |request| {
        Reply::tool("read_file", &json!({"path": path(request)})).usage(60, 40)
    });
    let project = project_for(&model, settings);
    (model, project)
}

/// The model costs a cent a token.
fn project_for(model: &Model, settings: &str) -> Project {
    let mut project = Project::bare();
    project.flags.push("--trust".into());
    let price = json!({"input": 10_000, "output": 10_000});
    let standard = json!({"model": Model::NAME, "api_base": model.url(), "price": price});
    project.config(&format!("models: {{standard: {standard}}}\n{settings}"));
    write_plan(&project, &json!([{"id": "act", "description": "Act", "tools": ["read_file"]}]));
    project
}

fn varied(request: &Request) -> String {
    format!("file-{}", request.index)
}

#[track_caller]
fn assert_limit(question: &Value, limit: &str, setting: &str) {
    assert_eq!(question["ask"]["limit"], limit);
    assert_has(question["ask"]["reason"].as_str().unwrap(), setting);
}

#[test]
fn each_spending_limit_pauses_until_the_operator_grants_as_much_again() {
    for (key, value, limit) in [
        ("plan_tokens", "250", "plan_spend"),
        ("plan_dollars", "2.5", "plan_spend"),
        ("day_tokens", "250", "day_spend"),
        ("day_dollars", "2.5", "day_spend"),
    ] {
        let (model, project) = endless(&format!("limits: {{{key}: {value}}}"), varied);
        let first = question(&project.run(&RUN_PLAN).exits(3));
        assert_limit(&first, limit, key);
        project.run(&["plan", "resume"]).exits(3);
        assert_eq!(model.requests().len(), 3, "{key} holds over a restart");
        assert_limit(&question(&answer(&project, &first, "allow").exits(3)), limit, key);
        assert_eq!(model.requests().len(), 6, "{key}");
    }
}

#[test]
fn a_days_spending_adds_up_over_plans_and_a_plans_does_not() {
    let model = Model::replies([Reply::text("done").usage(60, 40)]);
    let project = project_for(&model, "limits: {plan_tokens: 150, day_tokens: 250}");
    for _ in 0..3 {
        project.run(&RUN_PLAN).success();
    }
    assert_limit(&question(&project.run(&RUN_PLAN).exits(3)), "day_spend", "day_tokens");
    assert_eq!(model.requests().len(), 3);
}

#[test]
fn token_limits_are_on_by_default() {
    let reply = Reply::tool("read_file", &json!({"path": "a"})).usage(2_000_000, 1);
    let model = Model::replies([reply]);
    let run = project_for(&model, "").run(&RUN_PLAN).exits(3);
    assert_limit(&question(&run), "plan_spend", "plan_tokens");
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn discard_at_a_limit_ends_the_plan() {
    let (model, project) = endless("limits: {plan_tokens: 50}", varied);
    answer(&project, &question(&project.run(&RUN_PLAN).exits(3)), "discard");
    assert!(project.run(&["plan", "list", "--json"]).json().is_empty());
    assert!(project.run(&["inbox", "--json"]).json().is_empty());
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn one_call_repeated_five_times_pauses_the_plan() {
    let (model, project) = endless("", |_| "same".into());
    let first = question(&project.run(&RUN_PLAN).exits(3));
    assert_limit(&first, "repeated_call", "read_file");
    project.run(&["plan", "resume"]).exits(3);
    assert_eq!(model.requests().len(), 5);
    answer(&project, &first, "allow").exits(3);
    assert_eq!(model.requests().len(), 10);
    project.on_plan("tell", &["stop that"]).stderr_has("after its question is answered");
}

#[test]
fn the_count_of_repeats_survives_a_crash() {
    let model = Model::start(|request| match request.index {
        3 => Reply::new().stall(),
        _ => Reply::tool("read_file", &json!({"path": "same"})),
    });
    let project = project_for(&model, "");
    let running = project.spawn(&RUN_PLAN);
    model.wait_for_requests(4);
    running.kill();
    let run = project.run(&["plan", "resume", "--json"]).exits(3);
    assert_limit(&question(&run), "repeated_call", "read_file");
    assert_eq!(model.requests().len(), 6, "five answered, and the one that was cut");
}

#[test]
fn one_answer_at_the_days_limit_lets_every_plan_go_on() {
    let model =
        Model::replies([Reply::text("done").usage(60, 40), Reply::text("done").usage(1, 1)]);
    let project = project_for(&model, "limits: {day_tokens: 100}");
    project.run(&RUN_PLAN).success();
    let asked = [(); 2].map(|()| question(&project.run(&RUN_PLAN).exits(3)));
    assert_eq!(answer(&project, &asked[1], "allow").success().events("plan_completed").len(), 2);
}

#[test]
fn a_dollar_limit_without_a_price_is_pointed_out() {
    let project = Project::bare();
    project.config("model: ollama/free\nlimits: {day_dollars: 1}");
    project.run(&["--trust", "plan", "list"]).success().stderr_has("does not count ollama/free");
}

#[test]
fn an_untrusted_project_cannot_make_a_model_free() {
    let model = Model::replies([Reply::tool("read_file", &json!({"path": "a"})).usage(60, 40)]);
    let mut project = project_for(&model, "limits: {plan_dollars: 0.5}");
    project.flags.clear();
    project.write_home(".reyn/config.yaml", project.read("reyn.yaml"));
    project.config("models: {standard: {price: {input: 0, output: 0}}}");
    assert_limit(&question(&project.run(&RUN_PLAN).exits(3)), "plan_spend", "plan_dollars");
}
