//! The inbox, trust, and the model picker.

use serde_json::json;

use super::chatting;
use crate::support::plans::{output, step};
use crate::support::project::BINARY;
use crate::support::terminal::{ESC, PAGE_DOWN};
use crate::support::{Gate, Model, Project, Reply};

const INBOX: &str = "\x0f";

/// Each step makes one call, and then answers with its result.
fn calling(call: impl Fn(&str) -> Reply + Send + Sync + 'static) -> Model {
    Model::start(move |request| match request.tool_results()[..] {
        [] => call(step(request)),
        _ => Reply::text(format!("{} got {}", step(request), request.tool_results().concat())),
    })
}

#[test]
fn a_question_that_arrives_mid_sentence_grants_nothing_and_keeps_the_draft() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = calling(move |_| {
        Reply::tool("write_file", &json!({"path": "note", "content": "new line\n"})).after(&held)
    });
    let project = Project::new(&model);
    let mut console = project.plan("a +write_file").console(100, 30);
    console.send("/plan run plan.json").press("I was say").wait_for("I was say");
    gate.open();
    console.wait_for("1 needs you");
    console.press("ing yay").wait_for("I was saying yay");
    assert!(console.output().contains('\x07'));
    console.press(INBOX).wait_for("+new line");
    console.press("\r").press(ESC).wait_without("+new line");
    assert!(!project.path("note").exists());
    assert!(console.press(INBOX).press("y").wait_for("a got").contains("I was saying yay"));
    assert_eq!(project.read("note"), "new line\n");
}

#[test]
fn auto_spares_the_questions_of_new_work_until_it_is_switched_off() {
    let model = calling(|step| Reply::tool("write_file", &json!({"path": step, "content": "x"})));
    let project = Project::new(&model);
    let mut console = project.plan("first +write_file").console(100, 30);
    console.send("/auto").wait_for("· auto");
    console.send("/plan run plan.json").wait_for("first got");
    project.plan("second +write_file");
    console.send("/auto off").wait_without("· auto");
    console.send("/plan run plan.json").wait_for("1 needs you");
    console.press(INBOX).wait_for("for the rest of this plan");
    console.press("p").wait_for("second got");
}

#[test]
fn a_long_command_scrolls_at_80x24_with_the_choices_in_view() {
    let command: Vec<_> = (1..=200).map(|line| format!("echo line-{line}.")).collect();
    let model = calling(move |_| Reply::tool("shell", &json!({"command": command.join("\n")})));
    let project = Project::new(&model);
    let mut console = project.plan("a +shell").console(80, 24);
    console.send("/plan run plan.json").wait_for("1 needs you");
    let top = console.press(INBOX).wait_for("┃ echo line-1.");
    let bottom = console.press(&PAGE_DOWN.repeat(40)).wait_for("line-200.");
    for screen in [top, bottom] {
        assert!(
            ["Allow once", "Always allow", "Deny"].iter().all(|choice| screen.contains(choice)),
            "{screen}"
        );
    }
    console.press("ntoo long\r");
    model.wait_for(|request| request.contains("They said: too long"));
}

#[test]
fn answers_given_in_reverse_order_after_a_restart_each_reach_their_own_step() {
    let model =
        calling(|step| Reply::tool("ask_user", &json!({"question": format!("Which for {step}?")})));
    let project = Project::new(&model);
    project.config("plan: {max_parallel_steps: 1}").plan("a +ask_user; b +ask_user");
    project.console(100, 30).send("/plan run plan.json").wait_for("2 needs you");
    let mut console = project.console(100, 30);
    console.press(INBOX).press("\t").wait_for("┃ Which for b?");
    console.send("blue").wait_without("Inbox");
    console.press(INBOX).wait_for("┃ Which for a?");
    console.send("red").wait_for("plan_completed");
    assert_eq!(project.wait_for_answers(1), ["a got red\n\nb got blue"]);
}

#[test]
fn the_trust_question_lists_what_is_asked_and_returns_when_that_changes() {
    let model = Model::start(output);
    let mut project = Project::new(&model);
    project.flags.retain(|flag| flag != "--trust");
    project.config("permissions: {shell: allow}");
    for answer in ["n", "y"] {
        let mut console = project.in_terminal(&[BINARY], 120, 30);
        console.wait_for("permissions.shell = \"allow\"");
        let screen = console.press(answer).wait_for(" Chat ");
        assert_eq!(screen.contains("not trusted"), answer == "n");
    }
    drop(project.console(120, 30));
    project
        .config("permissions: {shell: allow, write: allow}")
        .in_terminal(&[BINARY], 120, 30)
        .wait_for("permissions.write");
}

#[test]
fn the_first_run_offers_the_models_of_a_provider_whose_key_is_set_and_saves_the_choice() {
    let model = chatting(|request| Reply::text(format!("I am {}", request.model())));
    model.serve("/openai/deployments", json!({"data": [{"id": "small"}, {"id": "large"}]}));
    let endpoint = model.url().replace("/v1", "");
    let project = Project::bare()
        .with_env("AZURE_OPENAI_API_KEY", "key")
        .with_env("AZURE_OPENAI_ENDPOINT", endpoint);
    let mut console = project.in_terminal(&[BINARY], 100, 30);
    console.wait_for("azure/small");
    console.send("large").wait_for("The model is now azure/large");
    drop(console);
    project.console(100, 30).send("who are you").wait_for("I am large");
}

#[test]
fn a_message_typed_over_the_first_picker_goes_to_the_composer() {
    let project = Project::bare();
    let mut console = project.in_terminal(&[BINARY], 100, 30);
    console.wait_for("Choose a model");
    assert!(!console.press("tell me more").wait_for("❯ tell me more").contains("Choose a model"));
}

#[test]
fn a_sentence_that_goes_on_after_a_stray_tab_approves_and_discards_nothing() {
    let model = calling(|_| Reply::tool("shell", &json!({"command": "touch ran"})));
    let project = Project::new(&model);
    let mut console = project.plan("a +shell").console(120, 30);
    console.send("/plan run plan.json").wait_for("1 needs you");
    console.press("see @nosuch\t is that").wait_for("❯ see @nosuch is that");
    console.press("\t the body").wait_for("is that the body");
    console.press("\tdo you").wait_for("the bodyo you");
    assert!(!project.path("ran").exists());
    assert_eq!(project.plans()[0]["status"], "waiting");
}
