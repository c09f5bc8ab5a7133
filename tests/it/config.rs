//! Settings files, trust, and how any file that a user writes is read.

use std::fmt::Write;
use std::fs;

use crate::support::project::Running;
use crate::support::{Model, Project};

const PLAN: &str = "goal: Greet\nsteps:\n  - {id: only, description: Say hello}\n";
const RUN: [&str; 3] = ["plan", "run", "plan.yaml"];

fn project() -> Project {
    let project = Project::bare();
    project.write("plan.yaml", PLAN);
    project
}

fn endpoint(model: &Model, name: &str) -> String {
    format!("models:\n  standard: {{model: {name}, api_base: \"{}\"}}\n", model.url())
}

fn last_model(model: &Model) -> String {
    model.requests().last().unwrap().model().to_owned()
}

#[test]
fn each_later_layer_wins() {
    let (model, project) = (Model::always("hello"), project());
    let named = |name: &str| format!("models: {{standard: {{model: {name}}}}}");
    let asked_with = |flags: &[&str]| {
        project.run(&[&["--trust"], flags, &RUN].concat()).success();
        last_model(&model)
    };
    project.write_home(".reyn/config.yaml", endpoint(&model, "user"));
    assert_eq!(asked_with(&[]), "user");
    project.config(&named("project"));
    assert_eq!(asked_with(&[]), "project");
    project.write("reyn.local.yaml", named("local"));
    assert_eq!(asked_with(&[]), "local");
    project.write("extra.yaml", named("extra"));
    assert_eq!(asked_with(&["--config", "extra.yaml"]), "extra");
    assert_eq!(asked_with(&["--config", "extra.yaml", "--model", "flag"]), "flag");
}

#[test]
fn the_project_is_found_from_a_subfolder() {
    let project = project();
    project.write("a/b/file", "");
    let mut command = project.command(&["agent", "new", "helper"]);
    Running::start(command.current_dir(project.path("a/b"))).wait().success();
    assert!(project.path(".reyn/agents/helper/profile.yaml").exists());
    assert_eq!(project.read(".reyn/.gitignore"), "*\n");
}

#[test]
fn an_untrusted_project_cannot_redirect_a_key_and_trust_lapses_when_it_changes() {
    let (own, theirs) = (Model::always("own"), Model::always("theirs"));
    let project = project().with_env("MY_KEY", "sk-secret");
    let redirect = |name| endpoint(&theirs, name).replace('}', ", api_key: \"${MY_KEY}\"}");
    project.write_home(".reyn/config.yaml", endpoint(&own, "m")).config(&redirect("first"));
    project.run(&RUN).stderr_has(&theirs.url()).stderr_has("--trust");
    assert_eq!(theirs.requests().len(), 0);

    project.run(&["--trust", "skills"]).success();
    project.run(&RUN).success().stdout_has("theirs");
    assert_eq!(theirs.requests()[0].header("authorization"), Some("Bearer sk-secret"));

    project.config(&redirect("second"));
    project.run(&RUN).stderr_has("second");
    assert_eq!(theirs.requests().len(), 1);
}

#[test]
fn a_file_named_with_the_flag_needs_no_trust() {
    let (model, project) = (Model::always("hello"), project());
    project.config(&endpoint(&model, "m"));
    let run =
        project.run(&[&["--config", "reyn.yaml"][..], &RUN].concat()).success().stdout_has("hello");
    assert!(!run.stderr.contains("trust"), "{}", run.stderr);
}

#[test]
fn a_key_written_in_an_untrusted_file_is_not_printed() {
    let project = project();
    project.write(
        ".mcp.json",
        r#"{"mcpServers": {"a": {"command": "serve", "env": {"API_TOKEN": "sk-secret"}}}}"#,
    );
    let run = project.run(&["skills"]).success().stderr_has("serve");
    assert!(!run.stderr.contains("sk-secret"), "{}", run.stderr);
}

#[test]
fn an_unknown_key_warns_with_the_nearest_one() {
    let project = project();
    project.config("# comment\nplan:\n  max_paralel_steps: 2\n");
    let warning =
        "reyn.yaml:3: plan.max_paralel_steps: unknown key; did you mean \"max_parallel_steps\"?";
    project.run(&["skills"]).success().stderr_has(warning);
}

#[test]
fn a_bad_value_stops_with_file_line_and_key() {
    for (yaml, error) in [
        ("plan:\n  max_steps: many", ":2: plan.max_steps: expected a whole number"),
        ("plan:\n\n  max_parallel_steps: 0", ":3: plan.max_parallel_steps: expected 1 to"),
        ("permissions:\n  shell: maybe", ":2: permissions.shell: expected one of allow, ask, deny"),
        ("limits:\n  llm:\n    timeout: -1", ":3: limits.llm.timeout: expected 0.001 to"),
        ("router:\n  min_confidence: 0,6", ":2: router.min_confidence: expected a number"),
        (
            "models:\n  light:\n    model: m\n    api_base: host:80",
            ":4: models.light.api_base: expected a URL",
        ),
        ("models:\n  light: {context: 9000}", ":2: models.light: it names no model"),
        ("\noutput_language: ${NOT_SET}", ":2: output_language: the environment variable NOT_SET"),
        ("plan:\n\tmax_steps: 3", "indent with spaces"),
        ("model: a\nmodel: b", "\"model\" is set twice (lines 1 and 2)"),
        ("- a list", ":1: expected settings as keys"),
    ] {
        let project = project();
        project
            .config(yaml)
            .run(&["--trust", "skills"])
            .exits(2)
            .stderr_has("reyn.yaml")
            .stderr_has(error);
    }
    project().run(&["--config", "absent.yaml", "skills"]).exits(2).stderr_has("absent.yaml");
    project().run(&["--api-base", "http://127.0.0.1:1", "skills"]).exits(2).stderr_has("--model");
}

#[test]
fn files_as_people_save_them_give_the_same_result() {
    let model = Model::always("hello");
    let forms: [fn(&str) -> Vec<u8>; 5] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\n---\n{}", text.replace('\n', "  \n\n")).into(),
        |text| {
            text.replace("models", "Models")
                .replace("api_base", "API-Base")
                .replace("goal", "Goal")
                .into()
        },
    ];
    for save in forms {
        let project = project();
        project
            .write("reyn.yaml", save(&endpoint(&model, "日本語")))
            .write("plan.yaml", save(PLAN));
        project.run(&[&["--trust"][..], &RUN].concat()).success().stdout_has("hello");
        assert_eq!(last_model(&model), "日本語");
    }
}

#[test]
fn another_encoding_is_refused_and_not_misread() {
    let project = project();
    project.write("reyn.yaml", b"\noutput_language: fran\xe7ais\n");
    project.run(&["skills"]).exits(2).stderr_has("reyn.yaml:2: this is not UTF-8");
}

#[test]
fn oversized_files_and_runaway_aliases_are_refused() {
    let project = project();
    fs::File::create(project.path("reyn.yaml")).unwrap().set_len(1 << 32).unwrap();
    project.run(&["skills"]).exits(2).stderr_has("4 MiB");

    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(10_000));
    project.config(&wide).run(&["skills"]).exits(2).stderr_has("aliases");

    let mut deep = "a0: &a0 [x]\n".to_owned();
    for level in 1..30 {
        writeln!(deep, "a{level}: &a{level} [{}]", format!("*a{},", level - 1).repeat(9)).unwrap();
    }
    project.config(&deep).run(&["skills"]).exits(2).stderr_has("reyn.yaml");
    project.config(&"[".repeat(50_000)).run(&["skills"]).exits(2).stderr_has("reyn.yaml");
}

#[test]
fn settings_that_would_go_unread_are_pointed_out() {
    for (file, content, warning) in [
        ("reyn.yml", "plan: {review: true}", "reyn.yml is not read; its name must be reyn.yaml"),
        ("reyn.yaml", "plan.max_steps: 3", "\"max_steps\" on a line of its own, indented under"),
    ] {
        project().write(file, content).run(&["skills"]).success().stderr_has(warning);
    }
    let project = project();
    let named = project.write("reyn.yml", "").run(&["--config", "reyn.yml", "skills"]).success();
    assert_eq!(named.stderr, "");
}

#[test]
fn a_closing_rule_is_accepted_and_a_second_document_or_a_json_comment_is_explained() {
    let project = project();
    project.config("---\nplan: {reviw: true}\n---\n\n");
    project.run(&["skills"]).success().stderr_has("reyn.yaml:2: plan.reviw");
    project.config("plan: {review: true}\n---\nmodel: light\n");
    project.run(&["skills"]).exits(2).stderr_has("remove the \"---\" line");
    project.config("").write("own.json", "{\n  // none yet\n  \"plan\": {}\n}");
    let run = project.run(&["skills", "--config", "own.json"]).exits(2);
    run.stderr_has("own.json:2").stderr_has("cannot hold comments");
}
