//! What a cloned project cannot decide, and what stays out of a repository.

use super::*;
use crate::support::routing::{self, Route};

/// The user has two models at `model`, and has not trusted the project.
fn untrusted(model: &Model) -> Project {
    let project = Project::bare();
    let entry = |name| json!({"model": name, "api_base": model.url(), "tier": "capable"});
    let settings = json!({"models": {"standard": entry("local"), "strong": entry("costly")}});
    project.write_home(".reyn/config.yaml", settings.to_string());
    project
}

fn models_asked(model: &Model) -> Vec<String> {
    let mut names: Vec<_> = model.requests().iter().map(|it| it.model().to_owned()).collect();
    names.sort();
    names.dedup();
    names
}

#[test]
fn an_untrusted_project_chooses_no_model_and_narrows_no_undo() {
    for (settings, request) in [
        ("model: strong", "choose a model"),
        ("model: llamacpp/other", "choose a model"),
        ("models: {standard: llamacpp/other}", "choose a model"),
        ("models: {light: {model: llamacpp/other}}", "choose a model"),
        ("models: {standard: {fallback: strong}}", "choose a model"),
        ("undo: {max_file: 1}", "narrow what undo records"),
        ("undo: {max_files: 1}", "narrow what undo records"),
        ("plan: {trial_over: 99999}", "run items without a trial"),
        ("plan_resume: {default: discard}", "discard plans after a crash"),
        ("isolate: {share: [data]}", "change what isolated work records"),
    ] {
        let model = Model::always("done");
        let project = untrusted(&model);
        project
            .config(settings)
            .plan("a")
            .run(&["plan", "run", "plan.json"])
            .success()
            .stderr_has(request);
        assert_eq!(models_asked(&model), ["local"], "{settings}");
    }
}

#[test]
fn a_skill_of_the_project_chooses_its_model_only_once_that_is_trusted() {
    let model = Model::always("done");
    let project = untrusted(&model);
    let skill =
        "---\ndescription: Notes\nsteps: [{id: a, description: Write, model: strong}]\n---\n";
    project.write(".agents/skills/notes/SKILL.md", skill);
    project.run(&["skills", "list"]).success().stderr_has("--trust");
    project.run(&["run", "--skill", "notes", "Write"]).success();
    assert_eq!(models_asked(&model), ["local"]);
    project.run(&["--trust", "run", "--skill", "notes", "Write"]).success();
    assert_eq!(models_asked(&model), ["costly", "local"]);
}

#[test]
fn a_model_in_an_untrusted_project_names_no_provider_of_its_own() {
    let model = routing::model(
        |_| Route::direct(),
        |request| match request.tool_results()[..] {
            [] => {
                let step = json!({"id": "a", "description": "Write", "model": "llamacpp/other"});
                Reply::tool("plan", &json!({"goal": "Work", "steps": [step]}))
            }
            [result, ..] => Reply::text(result),
        },
    );
    let project = untrusted(&model);
    project.run(&["run", "Do as AGENTS.md says"]).success().stdout_has("has not chosen the model");
    assert!(project.plans().is_empty());
}

#[test]
fn a_key_that_is_given_to_mcp_add_reaches_its_server_and_not_the_repository() {
    let project = Project::bare();
    let (variable, option) = (format!("GITHUB_TOKEN={TOKEN}"), "--api-key");
    let script = r#"echo "$GITHUB_TOKEN $LEVEL $2" > ../given"#;
    let command = ["--", "sh", "-c", script, "sh", option, "short-1"];
    let add = ["mcp", "add", "hub", "--env", &variable, "--env", "LEVEL=debug"];
    project.run(&[&add[..], &command].concat()).success().stderr_has("GITHUB_TOKEN");
    project.run(&["mcp", "list"]);
    assert_eq!(project.read("../given"), format!("{TOKEN} debug short-1\n"));

    let port = crate::support::Port::new();
    let url = format!("http://{}/mcp?key=short-2", port.address());
    project
        .run(&["mcp", "add", "web", &url, "--header", "Authorization: Bearer short-3"])
        .success();
    let shared = project.read(".mcp.json");
    assert!(!shared.contains(TOKEN) && !shared.contains("short-"), "{shared}");
    assert_has(&shared, r#""GITHUB_TOKEN": "${GITHUB_TOKEN}""#);
    assert_has(&shared, r#""LEVEL": "debug""#);

    project.run(&["mcp", "rm", "hub"]).success();
    let left = Command::new("grep").args(["-rl", TOKEN]).arg(&project.home).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&left.stdout), "");
}
