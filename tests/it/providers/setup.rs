//! From a model's name and the environment to the request that is sent.

use serde_json::json;

use super::{assert_has, configured, first, run_plan, step_error, with_plan};
use crate::support::{Model, Project, Reply, Run};

const KEYS: [(&str, &str); 7] = [
    ("OPENAI_API_KEY", "key-openai"),
    ("OPENAI_ADMIN_KEY", "key-admin"),
    ("OPENAI_ORG_ID", "key-organisation"),
    ("AZURE_OPENAI_API_KEY", "key-azure"),
    ("ANTHROPIC_API_KEY", " key-anthropic\n"),
    ("VLLM_API_KEY", "key-vllm"),
    ("LM_API_TOKEN", "key-lmstudio"),
];

fn with_keys(project: Project) -> Project {
    KEYS.iter().fold(project, |project, (name, key)| project.with_env(name, key))
}

#[test]
fn each_provider_gets_its_own_key_and_no_other() {
    let model = Model::always("fine");
    let root = model.url().replace("/v1", "");
    for (entry, name, path, key) in [
        ("openai/m", "m", "/v1", Some("key-openai")),
        ("azure/m", "m", "/openai/v1", Some("key-azure")),
        ("anthropic/m", "m", "/v1", Some("key-anthropic")),
        ("ollama/m:4b", "m:4b", "/v1", None),
        ("{model: vllm/org/m, api_base: URL}", "org/m", "/v1", Some("key-vllm")),
        ("{model: lmstudio/m, api_base: URL/}", "m", "/v1", Some("key-lmstudio")),
        ("{model: m, api_base: URL}", "m", "/v1", None),
        ("{model: openai/gpt-oss, api_base: URL}", "openai/gpt-oss", "/v1", None),
        ("{model: m, api_base: URL, api_key: '${VLLM_API_KEY}'}", "m", "/v1", Some("key-vllm")),
    ] {
        let project = with_keys(configured(&model, &format!("models: {{standard: {entry}}}")))
            .with_env("OPENAI_BASE_URL", model.url())
            .with_env("AZURE_OPENAI_ENDPOINT", format!("{root}/"))
            .with_env("ANTHROPIC_BASE_URL", &root)
            .with_env("OLLAMA_HOST", root.replace("http://", ""));
        run_plan(&project).success();

        let request = model.requests().pop().unwrap();
        assert_eq!((request.model(), &request.path), (name, &format!("{path}/chat/completions")));
        let values = request.headers.values().map(|value| value.to_str().unwrap().to_owned());
        let keys: Vec<_> =
            values.filter(|value| value.contains("key-") || value.contains("Bearer")).collect();
        assert_eq!(keys, key.map(|key| format!("Bearer {key}")).as_slice(), "{entry}");
    }
}

#[test]
fn a_key_that_the_server_quotes_is_neither_shown_nor_stored() {
    for status in [401, 500] {
        let model = Model::replies([Reply::error(status, "Incorrect API key provided: key-vllm.")]);
        let yaml =
            "{models: {standard: {model: vllm/m, api_base: URL}}, limits: {llm: {max_retries: 1}}}";
        let project = with_keys(configured(&model, yaml));
        let run = run_plan(&project).exits(1);

        assert_has(
            &step_error(&run),
            if status == 401 { "check VLLM_API_KEY" } else { "provided: [hidden]" },
        );
        assert_nowhere("key-vllm", &project, &run);
    }
}

#[track_caller]
fn assert_nowhere(key: &str, project: &Project, run: &Run) {
    assert!(!format!("{}{}", run.stdout, run.stderr).contains(key));
    let files =
        ignore::WalkBuilder::new(project.root.parent().unwrap()).standard_filters(false).build();
    for path in files.map(|entry| entry.unwrap().into_path()) {
        let content = std::fs::read(&path).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&content).contains(key), "{}", path.display());
    }
}

#[test]
fn a_key_that_a_reply_quotes_across_two_chunks_is_neither_shown_nor_stored() {
    let thought = |text| json!({"reasoning_details": [{"type": "reasoning.text", "text": text}]});
    let quoting = (Reply::new().reasoning("It is key-").reasoning("vllm"))
        .delta(&thought("key-v"))
        .delta(&thought("llm"))
        .more("Your key is ke")
        .more("y-vllm, or key-");
    let call = quoting.clone().and_tool("read_file", &json!({"path": "key-vllm"}));
    let model = Model::replies([call, quoting]);
    let project =
        with_keys(configured(&model, "models: {standard: {model: vllm/m, api_base: URL}}"));
    let run = project.run(&["plan", "run", "plan.yaml"]).success();
    assert_nowhere("key-vllm", &project, &run.stdout_has("Your key is [hidden], or key-"));
}

#[test]
fn the_advice_for_a_missing_key_works_beside_flags_that_name_the_server() {
    let model = Model::start(|request| match request.header("authorization") {
        Some("Bearer KEY") => Reply::text("fine"),
        _ => Reply::error(401, "Missing bearer"),
    });
    let project = with_plan(Project::new(&model));
    let error = step_error(&run_plan(&project).exits(1));
    for yaml in [
        error.split_once("--trust: ").unwrap().1,
        "models: {standard: {model: scripted, api_key: KEY}, light: scripted}",
        "models: {standard: {api_key: KEY}}",
    ] {
        project.config(yaml);
        run_plan(&project).success();
        project.config("").write_home(".reyn/config.yaml", yaml);
        run_plan(&project).success();
        project.write_home(".reyn/config.yaml", "");
    }
}

#[test]
fn a_model_that_cannot_be_used_is_refused_before_any_work() {
    let model = Model::always("unused");
    for (entry, expected) in [
        ("openai/m", "set OPENAI_API_KEY"),
        ("azure/m", "set AZURE_OPENAI_ENDPOINT"),
        ("opnai/m", "one of openai, azure"),
        ("{model: m, api_base: 'localhost:1'}", "http://"),
        ("{model: m, api_base: URL, api_key: \"two\\nlines\"}", "line break"),
        ("{model: m, api_base: URL, params: {messages: []}}", "cannot set messages"),
    ] {
        let project = configured(&model, &format!("models: {{standard: {entry}}}"));
        run_plan(&project.with_env("OPENAI_BASE_URL", model.url())).exits(2).stderr_has(expected);
    }
    assert!(model.requests().is_empty());
}

#[cfg(not(feature = "builtin-model"))]
#[test]
fn a_build_without_the_built_in_model_says_how_to_configure_one() {
    Project::bare().run(&["run", "Hello"]).exits(2).stderr_has("--model provider/name");
}

#[test]
fn a_class_without_a_model_falls_back_to_standard() {
    let model = Model::always("fine");
    let project = configured(
        &model,
        "models: {standard: {model: mid, api_base: URL}, strong: {model: big, api_base: URL}}",
    );
    project.write(
        "plan.yaml",
        "goal: Use each class
steps:
  - {id: a, description: Work}
  - {id: b, description: Work, model: light, depends_on: [a]}
  - {id: c, description: Work, model: strong, depends_on: [b]}
",
    );
    run_plan(&project).success();
    assert_eq!(
        model.requests().iter().map(crate::support::Request::model).collect::<Vec<_>>(),
        ["mid", "mid", "big"]
    );
}

#[test]
fn params_and_headers_pass_through_and_nothing_else_is_added() {
    let model = Model::always("fine");
    let yaml = "models:
  standard: {model: m, api_base: URL, headers: {X-Team: blue}, params: {top_k: 3, provider: {sort: price}}}";
    run_plan(&configured(&model, yaml)).success();

    let request = &model.requests()[0];
    assert_eq!(request.header("x-team"), Some("blue"));
    let mut rest = request.body.as_object().unwrap().clone();
    rest.retain(|field, _| field != "messages" && field != "tools");
    let expected = json!({
        "model": "m", "stream": true, "stream_options": {"include_usage": true},
        "top_k": 3, "provider": {"sort": "price"},
    });
    assert_eq!(json!(rest), expected);
}

#[test]
fn dollars_are_counted_only_where_a_price_is_set() {
    let model = Model::replies([Reply::text("fine").usage(500_000, 250_000)]);
    for (price, dollars) in [(", price: {input: 1.0, output: 4.0}", json!(1.5)), ("", json!(null))]
    {
        let project = configured(
            &model,
            &format!("models: {{standard: {{model: m, api_base: URL{price}}}}}"),
        );
        let run = run_plan(&project).success();
        assert_eq!(first(&run, "llm_called")["dollars"], dollars);
        assert_eq!(first(&run, "plan_completed")["usage"]["dollars"], dollars);
    }
}
