//! Work runs with the settings, flags and environment of the command that started it.

use serde_json::json;

use super::{ALLOW_SHELL, model};
use crate::support::plans::{CHAIN, output, stalling_once, step};
use crate::support::routing::{self, Route};
use crate::support::{Gate, Model, Project, Reply, Request};

fn models(model: &Model) -> Vec<String> {
    model.requests().iter().map(|request| request.model().to_owned()).collect()
}

#[test]
fn a_second_shell_runs_with_its_own_permissions_model_and_environment() {
    let gate = Gate::new();
    let (theirs, ours) = (model(&gate), model(&gate));
    let mut project = Project::new(&theirs).with_env("WHO", "owner");
    project.config(ALLOW_SHELL).write("strict.yaml", "permissions: {shell: deny}");
    let (owner, _) = project.start_plan("held +shell");
    theirs.wait_for_step("held");
    project.flags[2] = ours.url();
    let project = project.with_env("WHO", "second");
    let strict =
        project.plan("denied +shell").run(&["--config", "strict.yaml", "plan", "run", "plan.json"]);
    strict.success().stdout_has("denied by the setting");
    project.run_plan("allowed +shell").0.success();
    gate.open();
    owner.wait().success();
    assert_eq!(project.read("who"), "allowed second\nheld owner\n");
    assert_eq!((theirs.requests().len(), ours.requests().len()), (2, 4));
}

#[test]
fn in_a_new_process_work_has_its_own_flags_and_the_new_files_and_environment() {
    let gate = Gate::new();
    let model = model(&gate);
    let mut project =
        Project::new(&model).with_env("WHO", "first").with_env("OTHER", "first-secret");
    project.write("mine.yaml", "permissions: {shell: deny}");
    let id = project.detach("held +shell", &["--config", "mine.yaml"]);
    model.wait_for_step("held");
    project.kill_engine();
    gate.open();
    project.write("mine.yaml", ALLOW_SHELL).write("sub/folder", "");
    project.flags.clear();
    let project = project.with_env("WHO", "second").with_env("OTHER", "second-secret");
    let mut resume = project.command(&["plan", "resume", &id]);
    let resumed = crate::support::Running::start(resume.current_dir(project.path("sub"))).wait();
    assert!(!resumed.success().stderr.contains("built-in"));
    assert_eq!(project.read("who"), "held second\n");
    assert_eq!(models(&model), [Model::NAME; 3]);

    let finds = |text: &str, folder| {
        std::process::Command::new("grep")
            .args(["-rqF", text])
            .arg(folder)
            .status()
            .unwrap()
            .success()
    };
    assert!(!finds("api_base", project.path(".reyn")) && finds("api_base", project.home.clone()));
    assert!(!finds("-secret", project.path(".reyn")) && !finds("-secret", project.home.clone()));
}

#[test]
fn a_flag_on_the_continuing_command_replaces_the_saved_one_for_good() {
    let model = stalling_once("b");
    let mut project = Project::new(&model);
    let (running, id) = project.start_plan(CHAIN);
    model.wait_for_step("b");
    running.kill();
    project.flags.clear();
    project.run(&["plan", "resume", "--model", "other"]).success();
    project.run(&["plan", "retry", &id, "c"]).success();
    assert_eq!(models(&model), [Model::NAME, Model::NAME, "other", "other", "other"]);
}

#[test]
fn neither_an_answer_nor_a_console_changes_what_held_work_runs_with() {
    let model = model(&Gate::new());
    let mut project = Project::new(&model).with_env("WHO", "starter");
    project.config("engine: {idle_seconds: 600}");
    let id = project.detach("one +shell; two one +shell", &[]);
    let question = project.wait_for_question();
    project.flags.clear();
    let mut project = project.with_env("WHO", "other");
    project.run(&["inbox", "answer", &question, "allow"]).exits(3);
    project.flags =
        ["--api-base", "http://127.0.0.1:1/v1", "--model", "theirs"].map(String::from).into();
    let mut console = project.console(140, 40);
    console.press("\x0f").wait_for("Inbox 1 of 1");
    console.press("y");
    project.wait_for_status(&id, "completed");
    assert_eq!(project.read("who"), "one starter\ntwo starter\n");
    assert_eq!(models(&model), [Model::NAME; 4]);
}

#[test]
fn opening_a_console_leaves_the_flags_of_work_that_waits() {
    let model = model(&Gate::new());
    let mut project = Project::new(&model);
    let (_, id) = project.run_plan("acts +shell");
    project.flags[4] = "theirs".into();
    let mut console = project.console(140, 40);
    console.press("\x0f").wait_for("Inbox 1 of 1");
    console.press("y");
    project.wait_for_status(&id, "completed");
    assert_eq!(models(&model), [Model::NAME; 2]);
}

#[test]
fn a_failed_plan_is_resumed_with_the_key_of_the_command_that_resumes_it() {
    let model = Model::start(|request| match request.header("authorization") {
        Some("Bearer mended-key") => output(request),
        _ => Reply::error(401, "bad key"),
    });
    let mut project = Project::new(&model).with_env("KEY", "wrong-key");
    project.flags = vec!["--trust".into()];
    let standard = json!({"model": "m", "api_base": model.url(), "api_key": "${KEY}"});
    project.config(
        &json!({"models": {"standard": standard}, "engine": {"idle_seconds": 600}}).to_string(),
    );
    let id = project.detach("a", &[]);
    project.wait_for_status(&id, "failed");
    let engine = project.owner();
    let project = project.with_env("KEY", "mended-key");
    project.run(&["plan", "resume", &id]).success().stdout_has("out-a");
    assert_eq!(project.owner(), engine);
}

#[test]
fn a_model_chosen_in_a_console_serves_its_new_work_and_not_what_runs() {
    let gate = Gate::new();
    let held = gate.clone();
    let (first, second) = (
        Model::start(move |request| output(request).after(&held)),
        routing::model(
            |_| Route::chitchat(),
            |request: &Request| Reply::text(format!("I am {}", request.model())),
        ),
    );
    let mut project = Project::bare();
    project.flags = vec!["--trust".into()];
    let class = |model: &Model, name| json!({"model": name, "api_base": model.url()});
    let classes = json!({"standard": class(&first, "first"), "other": class(&second, "second")});
    project.config(&json!({"models": classes}).to_string()).plan("a; b a");
    let mut console = project.console(140, 40);
    console.send("/plan run plan.json");
    first.wait_for_step("a");
    console.send("/model other").send("hello").wait_for("I am second");
    gate.open();
    console.wait_for("out-b");
    assert_eq!(first.steps(), ["a", "b"]);
}

#[test]
fn a_shared_limit_counts_the_whole_project_against_each_plans_own_setting() {
    let gate = Gate::new();
    let model = model(&gate);
    let project = Project::new(&model);
    project.write("two.yaml", "plan: {max_parallel_steps: 2}");
    project.detach("held1; held2; held3", &[]);
    let narrow = project.detach("narrow", &["--config", "two.yaml"]);
    project.run_plan("wide").0.success();
    assert_eq!(model.count(|request| step(request) == "narrow"), 0);
    gate.open();
    project.run(&["plan", "wait", &narrow]).success();
}

#[test]
fn settings_from_a_pipe_reach_the_engine() {
    let model = model(&Gate::new());
    let project = Project::new(&model);
    project.config(ALLOW_SHELL).plan("acts +shell");
    let command = ["--config", "/dev/stdin", "plan", "run", "plan.json", "--detach"];
    let id = project.run_with_stdin(&command, "permissions: {shell: deny}").success().stdout;
    project.run(&["plan", "wait", id.trim()]).success().stdout_has("denied by the setting");
}

#[test]
fn a_shell_continues_work_whose_settings_file_has_gone_and_says_so() {
    let model = model(&Gate::new());
    let project = Project::new(&model);
    project.write("once.yaml", "permissions: {shell: ask}").plan("acts +shell");
    project.run(&["--config", "once.yaml", "plan", "run", "plan.json"]).exits(3);
    std::fs::remove_file(project.path("once.yaml")).unwrap();
    project.console(200, 40).wait_for("Some work was not resumed");
    let answered = project.run(&["inbox", "answer", &project.wait_for_question(), "allow"]);
    answered.success().stderr_has("once.yaml, which is no longer there").stdout_has("out-acts");
}

#[test]
fn work_whose_model_a_lost_settings_file_may_have_chosen_goes_to_no_other_unasked() {
    let (private, public) = (model(&Gate::new()), model(&Gate::new()));
    let served_by =
        |model: &Model| format!("models: {{standard: {{model: m, api_base: {}}}}}", model.url());
    let mut project = Project::bare();
    project.flags.push("--trust".into());
    project.config(&served_by(&public)).plan("acts +shell");
    project.write("once.yaml", served_by(&private) + "\npermissions: {shell: ask}");
    project.run(&["--config", "once.yaml", "plan", "run", "plan.json"]).exits(3);
    std::fs::rename(project.path("once.yaml"), project.path("moved.yaml")).unwrap();
    let answer =
        ["--config", "moved.yaml", "inbox", "answer", &project.wait_for_question(), "allow"];
    project.run(&answer[2..]).exits(2).stderr_has("continue it with --config or --model");
    project.run(&answer).success();
    assert!(public.requests().is_empty());
}

#[test]
fn a_console_that_outlives_its_engine_gives_other_work_none_of_its_flags() {
    let gate = Gate::new();
    let model = model(&gate);
    let mut project = Project::new(&model);
    project.write("loose.yaml", ALLOW_SHELL).write("strict.yaml", "permissions: {shell: deny}");
    let own = project.flags.clone();
    project.flags[4] = "theirs".into();
    project.flags.extend(["--config", "loose.yaml"].map(String::from));
    let console = project.console(140, 40);
    project.flags = own;
    project.detach("held +shell", &["--config", "strict.yaml"]);
    console.wait_for("1 running");
    model.wait_for_step("held");
    project.kill_engine();
    gate.open();
    console.wait_for("denied by the setting");
    assert_eq!(models(&model), [Model::NAME; 3]);
}

#[test]
fn a_model_that_names_its_provider_leaves_the_saved_server() {
    let (gone, other) = (Model::start(|_| Reply::error(400, "no")), Model::start(output));
    let mut project = Project::new(&gone).with_env("OLLAMA_HOST", other.address().to_string());
    let (_, id) = project.run_plan("a");
    project.flags.clear();
    project.run(&["plan", "resume", &id, "--model", "ollama/big"]).success();
    assert_eq!((gone.requests().len(), models(&other)), (1, vec!["big".to_owned()]));
}
