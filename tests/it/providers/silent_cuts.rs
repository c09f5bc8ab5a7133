//! A server that drops part of a prompt, and says nothing.

use serde_json::json;

use super::{configured, output, run_plan};
use crate::support::{Model, Project, Reply};

/// It counts four bytes to a token, and reads 4,096 of them at most.
fn cutting() -> Model {
    Model::start(|request| {
        let tokens = request.text().len() as u64 / 4;
        Reply::text(if tokens > 4096 { "from a part" } else { "from all" })
            .usage(tokens.min(4096), 5)
    })
}

/// Whether the step fails or reads its input in another way is not decided here.
fn assert_no_answer_from_a_part(project: &Project) {
    let steps = json!([{"id": "a", "description": "word ".repeat(8000)}]);
    let run =
        run_plan(project.write("plan.yaml", json!({"goal": "g", "steps": steps}).to_string()));
    assert!(run.status.code() == Some(1) || output(&run) == "from all", "{run:?}");
}

#[test]
fn a_reply_to_a_prompt_that_a_server_behind_a_gateway_has_cut_is_not_taken() {
    let model = cutting();
    assert_no_answer_from_a_part(&configured(
        &model,
        "models: {standard: {model: m, api_base: URL}}",
    ));
}

#[test]
fn the_context_that_ollama_has_loaded_holds_over_a_larger_one_in_the_settings() {
    let model = cutting();
    model.serve("/api/ps", json!({"models": [{"name": "m", "context_length": 4096}]}));
    let yaml = "models: {standard: {model: ollama/m, api_base: URL, context: 100000}}";
    assert_no_answer_from_a_part(&configured(&model, yaml));
    assert_eq!(model.count(|request| request.text().len() > 4096 * 4), 0);
}

#[test]
fn a_prompt_that_only_happens_to_have_the_size_of_a_context_is_answered() {
    let model = Model::replies([Reply::text("fine").usage(4096, 5)]);
    let project = configured(&model, "models: {standard: {model: m, api_base: URL}}");
    let steps = json!([{"id": "a", "description": "word ".repeat(3000)}]);
    run_plan(project.write("plan.yaml", json!({"goal": "g", "steps": steps}).to_string()))
        .success();
    assert_eq!(model.requests().len(), 1);
}
