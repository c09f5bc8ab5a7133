//! Turns, and reading the chat.

use serde_json::json;

use super::{chat_pane, chatting};
use crate::support::routing::{self, Route};
use crate::support::terminal::{ESC, UP};
use crate::support::{Gate, Model, Project, Reply, Request, wait_until};

#[test]
fn messages_sent_during_a_turn_are_queued_shown_and_kept_through_a_crash() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = chatting(move |request| Reply::text("Re: ").wait(&held).more(request.user()));
    let project = Project::new(&model);
    project
        .console(100, 30)
        .send("one")
        .send("two")
        .wait_until("a queue", |screen| screen.contains("queued two") && screen.contains("Re:"));
    gate.open();
    project.console(100, 30).wait_for("Re: two");
    assert_eq!(project.wait_for_answers(2), ["Re: one", "Re: two"]);
}

#[test]
fn stopping_a_turn_at_any_stage_of_a_tool_call_leaves_no_call_unanswered() {
    let is_second = |request: &Request| request.user() == "again";
    for (command, settings, stage) in [
        (None, "{}", "calling"),
        (Some("true"), "{}", "1 needs you"),
        (Some("echo started; sleep 600"), "permissions: {shell: allow}", "tool_started"),
        (Some("true"), "permissions: {shell: allow}", "after the call"),
    ] {
        let model = routing::model(
            |_| Route::direct(),
            move |request| match (command, request.tool_results().len()) {
                _ if is_second(request) => Reply::text("all is well"),
                (None, _) => {
                    Reply::text("calling").and_tool("shell", &json!({"command": "true"})).stall()
                }
                (Some(command), 0) => Reply::tool("shell", &json!({"command": command})),
                _ => Reply::text("after the call").stall(),
            },
        );
        let project = Project::new(&model);
        let mut console = project.config(settings).console(120, 30);
        console.send("work").wait_for(stage);
        console.press(ESC).wait_for("turn_stopped");
        assert!(!console.send("again").wait_for("all is well").contains("1 needs you"));
        let request = model.wait_for(is_second);
        let calls = request
            .messages()
            .iter()
            .filter_map(|message| message["tool_calls"].as_array())
            .flatten();
        assert_eq!(calls.count(), request.tool_results().len(), "{stage}");
    }
}

#[test]
fn a_refused_key_is_explained_and_the_message_can_be_recalled() {
    let model = Model::replies([Reply::error(401, "bad key")]);
    let project = Project::new(&model);
    let mut console = project.console(160, 30);
    console.send("my precious words").wait_for("turn_failed");
    assert!(chat_pane(&console.text()).contains("bad key"));
    drop(console);
    let mut console = project.console(160, 30);
    wait_until("the recall", || {
        chat_pane(&console.press(UP).text()).matches("❯ my precious words").count() == 2
    });
}

#[test]
fn a_retry_counts_down_on_screen() {
    let model = Model::replies([Reply::error(429, "slow down").header("retry-after", "50")]);
    let project = Project::new(&model);
    project.console(100, 30).send("hello").wait_for("retry in 4");
}

#[test]
fn reasoning_is_folded_until_it_is_asked_for() {
    let model = chatting(|_| Reply::new().reasoning("secret musing").more("The reply"));
    let project = Project::new(&model);
    let mut console = project.console(100, 30);
    let screen = console.send("think").wait_for("agent_message");
    assert!(screen.contains("▸ reasoning") && !screen.contains("secret musing"));
    console.press("\x14").wait_for("secret musing");
}

#[test]
fn the_chat_can_be_searched_exported_and_cleared() {
    let model = chatting(|request| {
        Reply::text(format!("{}\n\n{}", request.user().to_uppercase(), "filler\n\n".repeat(40)))
    });
    let project = Project::new(&model);
    project.run(&["run", "needle"]).success();
    project.run(&["run", "hay"]).success();
    let mut console = project.console(100, 30);
    assert!(!chat_pane(&console.wait_for("filler")).contains("NEEDLE"));
    console
        .press("\x12needle")
        .wait_until("the match", |screen| chat_pane(screen).contains("● NEEDLE"));
    console.press("s").wait_for("no match");
    console.press(ESC).send("/export out.md").wait_for("Saved out.md");
    assert!(project.read("out.md").contains("\nNEEDLE\n"));
    console.send("/clear").wait_for("Ask for anything");
    console.send("fresh").wait_for("FRESH");
    assert!(!model.requests().pop().unwrap().contains("needle"));
}

#[test]
fn another_agent_has_its_own_chat() {
    let model = chatting(|request| {
        Reply::text(if request.contains("Bakes") { "from the baker" } else { "from default" })
    });
    let project = Project::new(&model);
    project.write(".reyn/agents/baker/profile.yaml", "role: Bakes bread");
    let mut console = project.console(120, 40);
    console.send("hi").wait_for("● from default");
    for (command, listed) in [
        ("/agents", "baker Bakes bread"),
        ("/skills", "review-diff"),
        ("/memory", "Nothing is remembered"),
        ("/mcp", "MCP servers"),
    ] {
        console.send(command).wait_for(listed);
    }
    console.send("/attach nobody").wait_for("no agent \"nobody\"");
    assert!(
        !console
            .send("/attach baker")
            .send("hi")
            .wait_for("● from the baker")
            .contains("● from default")
    );
    console.send("/attach default").wait_for("● from default");
}

#[test]
fn a_stopped_reply_stays_on_screen_before_the_message_that_was_queued() {
    let model = chatting(|request| match request.user() {
        "one" => Reply::text("これは**「半分」**です").stall(),
        _ => Reply::text("second answer"),
    });
    let project = Project::new(&model);
    let mut console = project.console(100, 30);
    console.send("one").wait_for("● これは「半分」です");
    assert!(!console.send("two").wait_for("queued two").contains("❯ two"));
    console.send("/attach default").wait_for("❯ two");
    console.wait_for("● これは「半分」です");
    console.send("three").wait_for("queued three");
    let chat = chat_pane(
        &console
            .press(ESC)
            .wait_until("both answers", |screen| screen.matches("● second answer").count() == 2),
    );
    let place = |text| chat.find(text).unwrap_or_else(|| panic!("no {text} in {chat}"));
    assert!(place("半分") < place("Stopped") && place("second answer") < place("❯ three"));
}

#[test]
fn escape_leaves_a_peer_at_work_for_a_plan() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = chatting(move |_| Reply::text("half").wait(&held).more(" and whole"));
    let project = Project::new(&model);
    project.write(".reyn/agents/baker/profile.yaml", "role: Bakes bread");
    project.write("plan.yaml", "goal: Eat\nsteps: [{id: a, description: Bake, agent: baker}]");
    let mut console = project.console(120, 40);
    console.send("/attach baker").send("/attach default").send("/plan run plan.yaml");
    model.wait_for(|request| request.schema().is_none());
    console.send("/attach baker").wait_for("● half");
    console.press(ESC).send("/mcp").wait_for("MCP servers");
    gate.open();
    console.wait_for("plan_completed");
    assert_eq!(project.wait_for_answers(1), ["half and whole"]);
}
