//! Prompts that are longer than the model's context.

use serde_json::json;

use super::{assert_has, configured, run_plan, step_error, with_plan};
use crate::support::{Model, Project, Reply, Request, Run};

const TWO_STEPS: &str = "goal: Pass on a long text
steps:
  - {id: write, description: Write at length}
  - {id: sum_up, description: Sum it up, depends_on: [write]}
";

fn long_text() -> String {
    format!("OPENING {} ENDING", "word ".repeat(8000))
}

fn two_steps(project: Project) -> Project {
    project.write("plan.yaml", TWO_STEPS);
    project
}

/// The second step has failed for a context of `tokens`, and its model was not called.
#[track_caller]
fn assert_refused(model: &Model, run: Run, tokens: usize) {
    assert_has(&step_error(&run.exits(1)), &format!("{tokens} tokens"));
    assert_eq!(model.requests().len(), 1);
}

#[track_caller]
fn assert_shortened(request: &Request, at_most: usize) {
    let prompt = request.text();
    assert!(prompt.len() <= at_most, "{} bytes", prompt.len());
    for kept in ["OPENING", "ENDING", "Sum it up", "shortened"] {
        assert_has(&prompt, kept);
    }
}

#[test]
fn each_providers_overflow_shortens_the_tools_results_and_tries_again() {
    let message = |text| Reply::error(400, text);
    let error = |status, error| Reply::http(status, json!({"error": error}).to_string());
    let lm_studio =
        json!({"message": "The number of tokens to keep is greater than the context length"});
    for overflow in [
        error(400, json!({"message": "Too long", "code": "context_length_exceeded"})),
        message("Your input exceeds the context window of this model"),
        message("This model's maximum context length is 8192 tokens. However, you requested 10500"),
        error(
            400,
            json!({"code": 400, "message": "Too long", "metadata": {"error_type": "context_length_exceeded"}}),
        ),
        message("prompt is too long: 10500 tokens > 8192 maximum"),
        error(413, json!({"type": "request_too_large", "message": "Too large"})),
        message(
            "The input token count (10500) exceeds the maximum number of tokens allowed (8192).",
        ),
        message("Please reduce the length of the messages or completion."),
        error(
            400,
            json!({"code": 400, "type": "exceed_context_size_error", "n_prompt_tokens": 10500, "n_ctx": 8192}),
        ),
        Reply::new().raw(format!("event: error\ndata: {lm_studio}\n\n")).unfinished(),
        message("litellm.ContextWindowExceededError: too many tokens"),
        Reply::error(500, "the prompt is longer than the context length"),
        message("Prompt too long"),
        message("Input is too long for requested model."),
        message(
            "The decoder prompt (length 10500) is longer than the maximum model length of 8192.",
        ),
        message(
            "The model is loaded with context length of only 8192 tokens, which is not enough.",
        ),
        message("Context size has been exceeded."),
        message("input length and `max_tokens` exceed context limit: 10500 + 4096 > 8192"),
    ] {
        let read = Reply::tool("read_file", &json!({"path": "long.txt"}));
        let model = Model::replies([read, overflow, Reply::text("short")]);
        let project = Project::new(&model);
        project.write("long.txt", long_text());
        project.write(
            "plan.yaml",
            "goal: g\nsteps: [{id: a, description: Sum it up, tools: [read_file]}]",
        );
        run_plan(&project).success();
        let requests = model.requests();
        assert!(requests[1].contains(&long_text()));
        assert_shortened(&requests[2], 22_000);
    }
}

#[test]
fn a_configured_context_refuses_a_longer_input_which_stays_stored() {
    let model = Model::replies([Reply::text(long_text()), Reply::text("short")]);
    let project = two_steps(configured(
        &model,
        "models: {standard: {model: m, api_base: URL, context: 2000}}",
    ));
    let run = run_plan(&project);
    let plan = run.events("plan_started").remove(0);

    assert_refused(&model, run, 2000);
    let stored = project.run(&["plan", "result", plan["plan_id"].as_str().unwrap(), "write"]);
    assert_eq!(stored.success().stdout, long_text());
}

#[test]
fn ollama_which_drops_text_silently_is_asked_for_its_context() {
    for loaded in [None, Some(65_536)] {
        let model = Model::replies([Reply::text(long_text()), Reply::text("short")]);
        let running = loaded.map(|context| json!({"name": "m:latest", "context_length": context}));
        model.serve("/api/ps", json!({"models": running.as_slice()}));
        let settings = "models: {standard: {model: ollama/m, api_base: URL}}";
        let run = run_plan(&two_steps(configured(&model, settings)));
        match loaded {
            Some(_) => assert!(model.requests()[1].contains(&long_text())),
            None => assert_refused(&model, run, 4096),
        }
    }
}

#[test]
fn a_local_server_is_asked_for_the_context_that_it_has_loaded() {
    let listing = |entry| ("/v1/models", json!({"data": [entry]}));
    let instance = json!({"key": "m", "loaded_instances": [{"config": {"context_length": 9000}}]});
    let loaded = json!({"models": [{"name": "m", "context_length": 9000}]});
    for documents in [
        vec![listing(json!({"id": "m.gguf", "meta": {"n_ctx": 9000, "n_ctx_train": 131_072}}))],
        vec![listing(json!({"id": "m", "max_model_len": 9000}))],
        vec![
            listing(json!({"id": "m", "owned_by": "organization_owner"})),
            ("/api/v1/models", json!({"models": [instance]})),
        ],
        vec![listing(json!({"id": "m"})), ("/api/ps", loaded)],
    ] {
        let from_ollama = json!({"system_fingerprint": "fp_ollama", "choices": []});
        let model = Model::replies([
            Reply::new().chunk(&from_ollama).more(long_text()),
            Reply::text("short"),
        ]);
        for (path, document) in documents {
            model.serve(path, document);
        }
        let project = configured(&model, "models: {standard: {model: m, api_base: URL}}");
        assert_refused(&model, run_plan(&two_steps(project)), 9000);
    }
}

#[test]
fn a_prompt_that_never_fits_fails_and_says_so() {
    let model = Model::replies([Reply::error(400, "prompt too long")]);
    let run = run_plan(&with_plan(Project::new(&model))).exits(1);
    assert_has(&step_error(&run), "does not fit the context");
    assert!(model.requests().len() <= 7);
}
