//! `reyn doctor`.

use serde_json::json;

use super::configured;
use crate::support::{Model, Project, Reply, Request, Run};

fn capable(request: &Request) -> Reply {
    if request.schema().is_some() {
        Reply::json(&json!({"city": "Paris"}))
    } else if request.tools().is_empty() || !request.tool_results().is_empty() {
        Reply::text("one ").more("two")
    } else {
        Reply::tool("get_weather", &json!({"city": "Paris"}))
    }
}

fn statuses(run: &Run) -> String {
    let of_models = run.json().into_iter().filter(|item| item["check"] != "sandbox");
    let pairs = of_models.map(|item| format!("{}={}", item["check"], item["status"]));
    pairs.collect::<Vec<_>>().join(" ").replace('"', "")
}

#[test]
fn a_capable_model_passes_and_is_checked_once_for_all_its_classes() {
    let model = Model::start(capable);
    let project = Project::new(&model);
    let run = project.run(&["doctor", "--json"]).success();
    assert_eq!(
        statuses(&run),
        "configuration=ok model=ok connection=ok streaming=ok schema=ok tools=ok context=ok"
    );
    assert_eq!(model.requests().len(), 4);
    assert!(!project.path(".reyn").exists());
}

#[test]
fn what_a_weak_model_lacks_is_named() {
    let model = Model::start(|request| {
        match format!("{}", request.body["response_format"]["type"]).as_str() {
            "\"json_schema\"" => Reply::error(400, "response_format is unavailable"),
            "\"json_object\"" => Reply::text("Sure:\n```json\n{\"city\": \"Paris\"}\n```"),
            _ if request.tools().is_empty() => Reply::text("one two"),
            _ => Reply::error(400, "m does not support tools"),
        }
    });
    let project = configured(
        &model,
        "{models: {standard: {model: m, api_base: URL, context: 4096}}, plann: {}}",
    );
    let run = project.run(&["doctor", "--json"]).exits(1).stderr_has("1 check failed");
    assert_eq!(
        statuses(&run),
        "configuration=ok configuration=warning model=ok connection=ok streaming=warning \
         schema=warning tools=failed context=warning"
    );
}

#[test]
fn a_model_that_writes_no_json_fails() {
    let model = Model::always("Paris");
    Project::new(&model).run(&["doctor"]).exits(1).stdout_has("✗ schema");
}

#[test]
fn each_model_is_checked_and_a_wrong_name_shows_the_right_ones() {
    let model = Model::start(|request| match request.model() {
        "typo" => Reply::error(404, "no such model"),
        "locked" => Reply::error(401, "bad key"),
        _ => capable(request),
    });
    let yaml = "models:
  light: {model: typo, api_base: URL}
  standard: {model: scripted, api_base: URL}
  strong: {model: locked, api_base: URL, api_key: wrong-key}";
    let run = configured(&model, yaml).run(&["doctor"]).exits(1).stderr_has("2 checks failed");
    run.stdout_has("✓ tools")
        .stdout_has("the server lists scripted")
        .stdout_has("refused the API key");
}

#[test]
fn azure_is_asked_for_its_deployments_and_not_for_its_catalogue() {
    let model = Model::replies([Reply::error(404, "The deployment does not exist")]);
    model.serve("/openai/v1/models", json!({"data": [{"id": "undeployed"}]}));
    model.serve("/openai/deployments", json!({"data": [{"id": "ours"}]}));
    let project = configured(&model, "model: azure/typo")
        .with_env("AZURE_OPENAI_API_KEY", "key")
        .with_env("AZURE_OPENAI_ENDPOINT", format!("http://{}", model.address()));
    project.run(&["doctor"]).exits(1).stdout_has("the server lists azure/ours\n");
}

#[test]
fn a_fallback_hides_no_failure() {
    let model = Model::start(|request| match request.model() {
        "broke" => Reply::error(402, "No credit"),
        _ => capable(request),
    });
    let yaml = "models: {standard: {model: broke, api_base: URL, fallback: m}}";
    configured(&model, yaml).run(&["doctor"]).exits(1).stdout_has("No credit");
}
