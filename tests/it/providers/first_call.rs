//! A small model on Ollama, which describes a tool call unless a schema asks for it.

use serde_json::{Value, json};

use super::with_plan;
use crate::support::{Model, Project, Reply, Run};

const DESCRIBED: &str = "read_file(path='a.txt')";

/// Answers the question about its first call with `choice`.
fn small_model(fingerprint: &'static str, choice: &Value) -> Model {
    let choice = choice.to_string();
    Model::start(move |request| {
        let text = match (request.schema(), request.tool_results().first()) {
            (Some(_), _) => choice.clone(),
            (None, Some(result)) => format!("It says {result}"),
            (None, None) => DESCRIBED.to_owned(),
        };
        let opening = json!({"system_fingerprint": fingerprint, "choices": []});
        Reply::new().chunk(&opening).more(text).usage(100, 10)
    })
}

fn read_a() -> Value {
    json!({"name": "read_file", "arguments": {"path": "a.txt"}})
}

fn run(model: &Model) -> (Project, Run) {
    let project = with_plan(Project::new(model));
    let run = project.run(&["plan", "run", "plan.yaml"]).success();
    (project, run)
}

#[test]
fn the_chosen_call_is_made_and_its_json_is_no_part_of_the_reply() {
    let model = small_model("fp_ollama", &read_a());
    let (project, run) = run(&model);
    run.stdout_has("It says").stdout_has("alpha");
    assert_eq!(project.events_of("llm_called")[0]["text"], "");
    assert_eq!(model.count(|request| request.schema().is_some()), 1);
}

#[test]
fn a_model_that_chooses_no_known_tool_answers_freely_and_both_calls_are_counted() {
    let unlisted = json!({"name": "shell", "arguments": {"command": "ls"}});
    for choice in [json!({"name": "none"}), unlisted, json!("no JSON object")] {
        let (project, run) = run(&small_model("fp_ollama", &choice));
        run.stdout_has(DESCRIBED);
        assert_eq!(project.events_of("llm_called")[0]["input_tokens"], 200);
        assert!(project.events_of("tool_started").is_empty());
    }
}

#[test]
fn other_servers_are_not_asked() {
    let model = small_model("fp_other", &read_a());
    run(&model).1.stdout_has(DESCRIBED);
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_call_that_ollama_makes_by_itself_is_kept() {
    let call = json!({"function": {"name": "read_file", "arguments": {"path": "a.txt"}}});
    let chunk =
        json!({"system_fingerprint": "fp_ollama", "choices": [{"delta": {"tool_calls": [call]}}]});
    let model = Model::replies([Reply::new().chunk(&chunk), Reply::text("done")]);
    run(&model).1.stdout_has("done");
    assert!(model.requests()[1].tool_results()[0].contains("alpha"));
}

#[test]
fn the_question_names_the_tools_only_when_they_are_few() {
    for (tools, asked) in [
        ("[read_file, grep]", "Which of read_file, grep does"),
        ("[read_file, grep, glob, list_dir]", "Which function does"),
    ] {
        let model = small_model("fp_ollama", &read_a());
        let project = with_plan(Project::new(&model));
        let plan = format!("{{goal: g, steps: [{{id: a, description: d, tools: {tools}}}]}}");
        project.write("plan.yaml", plan).run(&["plan", "run", "plan.yaml"]).success();
        let question = model.wait_for(|request| request.schema().is_some());
        assert!(question.user().starts_with(asked), "{}", question.user());
    }
}
