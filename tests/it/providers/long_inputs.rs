//! An input reaches its model whole, or can be read in parts, or fails before any call.

use serde_json::json;

use crate::support::plans::step;
use crate::support::{Model, Project, Reply};

/// 649 KB, with a word that only its middle has.
fn long_text() -> String {
    let half = "a line of the input\n".repeat(16_225);
    format!("{half}MIDDLE\n{half}")
}

fn with_context(model: &Model, tokens: usize, steps: &str) -> Project {
    let mut project = Project::new(model);
    project.flags = vec!["--trust".to_owned()];
    project.steps(steps).write("long.txt", long_text()).config(&format!(
        "permissions: {{shell: allow}}
models: {{standard: {{model: m, api_base: '{}', context: {tokens}}}}}",
        model.url()
    ));
    project
}

fn after_a_long_result(keys: &str) -> String {
    format!(
        "steps:
  - {{id: all, run: cat long.txt}}
  - {{id: report, depends_on: [all], description: report, {keys}}}"
    )
}

#[test]
fn a_step_that_cannot_read_on_fails_before_any_call_and_names_both_sizes() {
    let model = Model::always("done");
    for keys in ["", "tools: [list_dir]", "skill: plain"] {
        let project = with_context(&model, 32_000, &after_a_long_result(keys));
        project
            .write(".agents/skills/plain/SKILL.md", "---\ndescription: d\ntools: []\n---\nDo it");
        project.run_steps(&[]).exits(1).stderr_has("input has 649").stderr_has("32000 tokens");
    }
    assert!(model.requests().is_empty());
}

#[test]
fn an_input_that_fits_is_sent_whole() {
    let model = Model::always("done");
    with_context(&model, 250_000, &after_a_long_result("")).run_steps(&[]).success();
    assert!(model.requests()[0].contains(&long_text()));
}

#[test]
fn a_step_that_can_read_gets_the_path_of_the_whole() {
    let model = Model::always("done");
    let project = with_context(&model, 8000, &after_a_long_result("tools: [read_file]"));
    project.run_steps(&[]).success();
    let prompt = model.requests()[0].text();
    let path = prompt.split_once("find all of it in ").unwrap().1.split_once(' ').unwrap().0;
    assert!(project.read(path) == long_text());
}

#[test]
fn an_attached_file_is_whole_for_a_step_that_cannot_read_on() {
    let model = Model::always("done");
    let plan = "goal: Sum up @long.txt\nsteps: [{id: a, description: report}]";
    let project = with_context(&model, 32_000, "");
    project.write("plan.yaml", plan).run_steps(&[]).exits(1).stderr_has("32000 tokens");
    assert!(model.requests().is_empty());
    with_context(&model, 250_000, "").write("plan.yaml", plan).run_steps(&[]).success();
    assert!(model.requests()[0].contains("MIDDLE"));
}

#[test]
fn a_long_attached_file_and_many_results_fit_a_small_model_that_can_read() {
    let model = Model::always("done");
    let plan = "goal: Sum up @long.txt
steps:
  - {id: a, run: cat long.txt}
  - {id: b, run: cat long.txt}
  - {id: report, depends_on: [a, b], description: report, tools: [read_file]}";
    with_context(&model, 4096, "").write("plan.yaml", plan).run_steps(&[]).success();
    assert_eq!(model.requests()[0].text().matches("find all of it in").count(), 3);
}

#[test]
fn a_message_that_does_not_fit_a_model_without_tools_gets_no_answer() {
    let model = Model::start(|request| match request.schema() {
        Some(_) => Reply::json(&json!({"intent": "chitchat", "confidence": 1.0})),
        None => Reply::text("from a part"),
    });
    let project = with_context(&model, 32_000, "");
    let run = project.run_with_stdin(&["run", "Sum this up", "-"], long_text());
    run.exits(1).stderr_has("32000 tokens");
    project.run(&["run", "Hello"]).success();
}

#[test]
fn a_step_does_not_go_on_without_an_attached_pdf_that_overflows() {
    let model = Model::start(|request| {
        if request.body.to_string().contains("JVBERi0x") {
            return Reply::error(400, "prompt is too long");
        }
        Reply::text("from nothing")
    });
    let project = with_context(&model, 32_000, "");
    project.write("page.pdf", "%PDF-1.4\n%%EOF\n");
    project.write("plan.yaml", "goal: Sum up @page.pdf\nsteps: [{id: a, description: report}]");
    project.run_steps(&[]).exits(1).stderr_has("with its attached files");
}

#[test]
fn words_that_do_not_fit_fail_the_step_that_is_told_them() {
    let model = Model::always("done");
    let project = with_context(&model, 32_000, "steps: [{id: a, description: report}]");
    project.run_steps(&[]).success();
    let id = project.plans()[0]["plan_id"].as_str().unwrap().to_owned();
    let told = project.run_with_stdin(&["plan", "tell", &id, "a", "-"], long_text());
    told.exits(1).stderr_has("32000 tokens");
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_server_with_less_room_than_was_assumed_gets_no_shortened_input() {
    let model = Model::start(|request| match step(request) {
        _ if request.contains("MIDDLE") => {
            Reply::error(400, "This model's maximum context length is 8192 tokens.")
        }
        _ => Reply::text("from a part"),
    });
    let project = with_context(&model, 250_000, &after_a_long_result(""));
    project.run_steps(&[]).exits(1).stderr_has("input has 649").stderr_has("8192 tokens");
    assert_eq!(model.requests().len(), 1);
}
