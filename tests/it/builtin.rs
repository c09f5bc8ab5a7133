//! The built-in model, with real inference on its smallest relative.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::{Value, json};

use crate::support::project::BINARY;
use crate::support::terminal::ESC;
use crate::support::{Model, Project, Reply, wait_until};

const SMALL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// The quantised model. The first test run downloads it from the hub, as reyn does for any user.
static FILE: LazyLock<PathBuf> = LazyLock::new(|| {
    let cache = PathBuf::from(env!("CARGO_TARGET_TMPDIR"));
    let project = Project::bare();
    project.plan("a").config("models: {standard: {model: builtin/HuggingFaceTB/SmolLM2-135M-Instruct, params: {max_tokens: 1}}}");
    let mut command = with_hub(project.command(&["--trust", "plan", "run", "plan.json"]));
    let stderr = command.output().unwrap().stderr;
    let file = cache.join(format!("reyn/models/{SMALL}/model.gguf"));
    assert!(file.exists(), "{}", String::from_utf8_lossy(&stderr));
    file
});

fn with_hub(mut command: Command) -> Command {
    let is_for_hub = |name: &str| {
        ["HF_", "SSL_"].iter().any(|start| name.starts_with(start))
            || name.to_lowercase().ends_with("_proxy")
    };
    command.envs(env::vars().filter(|(name, _)| is_for_hub(name)));
    command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    command
}

fn project(max_tokens: usize) -> Project {
    let model = json!({"model": format!("local/{}", FILE.display()), "params": {"temperature": 0, "max_tokens": max_tokens}});
    let project = Project::bare();
    project.write_home(".reyn/config.yaml", json!({"models": {"standard": model}}).to_string());
    project
}

/// It has no deadline, as inference in a debug build is slow beside other tests.
fn json_lines(project: &Project, arguments: &[&str]) -> Vec<Value> {
    let stdout = project.command(arguments).arg("--json").output().unwrap().stdout;
    serde_json::Deserializer::from_slice(&stdout).into_iter().map(Result::unwrap).collect()
}

#[test]
fn real_inference_answers_a_step_and_keeps_to_a_schema() {
    let project = project(16);
    project.write(
        "plan.yaml",
        "goal: Answer a question\nsteps: [{id: a, description: What is the capital of France?}]",
    );
    let events = json_lines(&project, &["plan", "run", "plan.yaml"]);
    let call = events.iter().find(|event| event["kind"] == "llm_called").unwrap();
    assert!(call["text"].as_str().unwrap().contains("Paris"), "{call}");
    assert!(call["input_tokens"].as_u64() > Some(20));

    let checks = json_lines(&project, &["doctor"]);
    for name in ["streaming", "schema"] {
        let passed = |check: &Value| check["check"] == name && check["status"] == "ok";
        assert!(checks.iter().any(passed), "{checks:?}");
    }
}

/// Only the embedding model is needed for that, and so downloaded.
#[test]
fn the_default_model_tells_intents_apart_in_english_and_japanese() {
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/routing/held-out.jsonl");
    let project = Project::bare();
    let output = with_hub(project.command(&["eval", "routing", cases, "--json"])).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["accuracy"].as_f64() > Some(0.8), "{report}");
    let misses = report["misses"].as_array().unwrap();
    let count = |holds: &dyn Fn(u64, &str, &str) -> bool| {
        let word = |miss: &Value, key: &str| miss[key].as_str().unwrap().to_owned();
        let is_counted = |miss: &&Value| {
            holds(miss["line"].as_u64().unwrap(), &word(miss, "expected"), &word(miss, "got"))
        };
        misses.iter().filter(is_counted).count()
    };
    let asks = |intent: &str| intent.starts_with("clarification");
    assert!(count(&|line, _, _| line <= 40) <= 6, "of 40 in Japanese: {report}");
    assert!(count(&|line, _, _| (41..=60).contains(&line)) <= 3, "of 20 about code: {report}");
    assert!(count(&|_, expected, _| asks(expected)) <= 2, "of 13 vague ones: {report}");
    assert!(count(&|_, expected, got| expected == "task" && asks(got)) <= 2, "of 51: {report}");
}

#[test]
fn a_file_that_is_no_model_is_named() {
    let project = project(1);
    project
        .plan("a")
        .write("cut.gguf", &fs::read(&*FILE).unwrap()[..5_000_000])
        .write("text.gguf", "hello");
    for file in ["cut.gguf", "text.gguf", "absent.gguf"] {
        project
            .run(&["--model", &format!("local/{file}"), "plan", "run", "plan.json"])
            .exits(1)
            .stderr_has(file);
    }
}

#[test]
fn the_console_asks_before_it_downloads_and_keeps_a_declined_message() {
    let hub = Model::replies([Reply::new()]);
    let project = Project::bare().with_env("HF_ENDPOINT", hub.url());
    let mut console = project.in_terminal(&[BINARY], 120, 30);
    console.wait_for("downloads 3.89 GB");
    console.send("hello there").wait_for("It downloads 3.89 GB");
    console.press(ESC).wait_for("❯ hello there");
    assert_eq!(hub.connections(), 0);
    console.press("\r").wait_for("It downloads");
    console.press("\r").wait_for("cannot set up");
    wait_until("a request to the hub", || hub.connections() > 0);
}

#[test]
fn a_headless_command_announces_the_download_and_goes_ahead() {
    let hub = Model::replies([Reply::new()]);
    let project = Project::bare().with_env("HF_ENDPOINT", hub.url());
    project
        .run(&["run", "hello"])
        .exits(1)
        .stderr_has("small English model")
        .stderr_has("3.89 GB")
        .stderr_has("404");
    // A plan classifies no message, and so needs no embedding model.
    project.plan("a").run(&["plan", "run", "plan.json"]).exits(1).stderr_has("3.42 GB");
}

#[test]
fn a_japanese_locale_or_setting_brings_a_model_that_knows_japanese() {
    let hub = Model::replies([Reply::new()]);
    let project =
        Project::bare().with_env("HF_ENDPOINT", hub.url()).with_env("LANG", "ja_JP.UTF-8");
    project.run(&["run", "やあ"]).exits(1).stderr_has("5.54 GB").stderr_has("granite");
    project.config("output_language: en").run(&["run", "hi"]).exits(1).stderr_has("SmolLM2");
    let project = Project::bare().with_env("HF_ENDPOINT", hub.url());
    for setting in ["ja", "Japanese", "日本語"] {
        let project = project.config(&format!("output_language: {setting}"));
        project.run(&["run", "やあ"]).exits(1).stderr_has("granite");
    }
}

#[test]
fn a_plan_keeps_its_built_in_model_under_another_locale() {
    let hub = Model::replies([Reply::new()]);
    for (began, resumed, model) in [("ja_JP", "C", "granite"), ("C", "ja_JP", "SmolLM2")] {
        let project = Project::bare().with_env("HF_ENDPOINT", hub.url()).with_env("LANG", began);
        project.plan("a").run(&["plan", "run", "plan.json"]).exits(1).stderr_has(model);
        let id = project.events_of("plan_started")[0]["plan_id"].as_str().unwrap().to_owned();
        project.with_env("LANG", resumed).run(&["plan", "resume", &id]).exits(1).stderr_has(model);
    }
}

#[test]
fn the_picker_and_the_header_agree_on_what_the_built_in_model_knows() {
    let hub = Model::replies([Reply::new()]);
    let project = Project::bare().with_env("HF_ENDPOINT", hub.url()).with_env("LANG", "ja_JP");
    let mut console = project.in_terminal(&[BINARY], 120, 30);
    console.wait_for("downloads 5.54 GB");
    console.press("\r").wait_for("now builtin. This is a small multilingual");
}
