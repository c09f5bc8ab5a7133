//! Watching and controlling plans.

use serde_json::json;

use super::chat_pane;
use crate::support::plans::{CHAIN, output, stalling_once, step};
use crate::support::routing::{self, Route, Step};
use crate::support::terminal::{Console, ESC};
use crate::support::{Gate, Model, Project, Reply, wait_until};

fn run_plan(project: &Project, steps: &str) -> Console {
    let mut console = project.plan(steps).console(140, 40);
    // The model can see a step before the console sees its plan, when a key would still do nothing.
    console.send("/plan run plan.json").wait_for("] started: ");
    console
}

#[test]
fn a_request_becomes_a_plan_that_survives_a_kill_while_chat_goes_on() {
    const REQUEST: &str =
        "First describe SQLite, then describe PostgreSQL, then recommend one for a small team";
    let gate = Gate::new();
    let held = gate.clone();
    let steps = || {
        [
            Step::new("SQLite"),
            Step::new("PostgreSQL").after(&[1]),
            Step::new("Recommend").after(&[1, 2]),
        ]
    };
    let model = routing::model(
        move |message| {
            if message == REQUEST { Route::plan("Databases", steps()) } else { Route::chitchat() }
        },
        move |request| match step(request) {
            "" => Reply::text("Hello to you."),
            "PostgreSQL" => Reply::text("It is a server").wait(&held),
            _ => output(request),
        },
    );
    let project = Project::new(&model);
    let mut console = project.console(140, 40);
    console.send(REQUEST).wait_for("It is a server");
    console.send("hello").wait_for("Hello to you.");
    let before = chat_pane(&console.wait_without("replying…"));
    assert!(
        before.contains("task → plan of 3 steps (0.90)") && before.contains("step_1 completed")
    );
    drop(console);
    // Killed sooner, it has not noted what was seen, and the next console opens on the overview.
    wait_until("the console's leaving", || {
        project.greeting().is_some_and(|it| it["consoles"] == 0)
    });
    project.kill_engine();

    let console = project.console(140, 40);
    let after = chat_pane(&console.wait_for("resumed"));
    assert!(after.starts_with(before.split("\n\n\n").next().unwrap()), "{before}\n{after}");
    gate.open();
    let screen = console.wait_for("plan_completed");
    assert_eq!(chat_pane(&screen).matches("out-Recommend").count(), 1);
    assert!(screen.contains("replayed"));
    assert_eq!(project.wait_for_answers(2), ["Hello to you.", "out-Recommend"]);
    assert_eq!(
        [model.count(routing::is_planning), model.count(|request| step(request) == "SQLite")],
        [1, 1]
    );
}

#[test]
fn r_previews_and_tab_switches_the_scope_before_anything_runs() {
    let model = Model::start(|request| match (step(request), request.tool_results().len()) {
        ("b", 0) => Reply::tool("shell", &json!({"command": "echo sent"})),
        _ => output(request),
    });
    let project = Project::new(&model);
    let mut console = run_plan(project.config("permissions: {shell: allow}"), "a; b a +shell; c a");
    console.wait_for("plan_completed");
    let preview = console.press("\tjjr").wait_for("Re-run from b");
    assert!(
        ["↻ b", "↻ c", "✓ a", "b: shell echo sent", "45 tokens"]
            .iter()
            .all(|part| preview.contains(part)),
        "{preview}"
    );
    assert!(console.press("\t").wait_for("Re-run b and its").contains("✓ a, c"));
    assert_eq!(model.requests().len(), 4);
    console.press("\r");
    project.wait_for_answers(2);
    assert_eq!(model.steps()[4..], ["b", "b"]);
}

#[test]
fn d_discards_a_step_or_the_plan_only_after_y() {
    let model = Model::start(|_| Reply::text("streaming words").stall());
    let project = Project::new(&model);
    let mut console = run_plan(&project, CHAIN);
    console.wait_for("streaming words");
    console.press("\td").wait_for("Discard plan");
    console.press("\rn").press(ESC).press("jdy");
    assert!(model.wait_for_step("b").contains("No result"));
    console.press("Dy").wait_for("No plans yet");
    model.wait_for_live(0);
    assert!(project.plans().is_empty());
}

#[test]
fn a_refused_edit_keeps_its_text_and_an_accepted_one_shows_in_the_inspector() {
    let model = Model::start(output);
    let project = Project::new(&model);
    let mut console = run_plan(&project, CHAIN);
    console.wait_for("plan_completed");
    assert!(console.press("\tjje anew\tnope\r").wait_for("unknown tool").contains("b anew"));
    console.press("\x15grep\r");
    assert_eq!(model.wait_for_step("b anew").tools(), ["grep"]);
    console.wait_without("Edit b");
    console.press("\r").wait_for("Your step:");
    let inspector = console.wait_for("+out-b anew");
    assert!(inspector.contains("-out-b") && inspector.contains("attempt 2"), "{inspector}");
    console.press("o\x15by hand\r");
    model.wait_for(|request| step(request) == "c" && request.contains("by hand"));
}

#[test]
fn p_pauses_and_continues_and_the_totals_agree() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = Model::start(move |request| output(request).usage(100, 11).after(&held));
    let project = Project::new(&model);
    let mut console = run_plan(&project, CHAIN);
    model.wait_for_step("a");
    console.press("\tp").wait_for("paused");
    gate.open();
    console.wait_for("a completed");
    assert_eq!(model.requests().len(), 1);
    let screen = console.press("p").wait_for("plan_completed");
    assert!(screen.lines().next().unwrap().contains("333 tokens"));
    assert!(screen.lines().any(|row| row.contains("3/3") && row.contains(" 333")), "{screen}");
    let calls = project.events_of("llm_called");
    let tokens = calls.iter().flat_map(|call| [&call["input_tokens"], &call["output_tokens"]]);
    assert_eq!(tokens.filter_map(serde_json::Value::as_u64).sum::<u64>(), 333);
    assert!(console.output().contains("\x1b]9;reyn: plan"));
}

#[test]
fn slash_commands_control_a_plan_and_never_reach_the_model() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    let mut console = run_plan(&project, CHAIN);
    model.wait_for_step("b");
    let id = project.plans()[0]["plan_id"].as_str().unwrap().to_owned();
    console.send("/plan list").wait_for(&format!("{id} running · active: b"));
    console.send(&format!("/plan resume {id} --from zz")).wait_for("no step \"zz\"");
    console.send("/nonsense").wait_for("unknown command");
    console.send(&format!("/plan save {} kept.yaml", &id[..2])).wait_for("Saved kept.yaml");
    console.send(&format!("/plan resume {} --from b", &id[..2])).wait_for("delivering result");
    console.send("/cost").wait_for("saved by replay");
    console.send(&format!("/plan discard {id}")).wait_for("No plans yet");
    assert_eq!(model.steps(), ["a", "b", "b", "c"]);
}

#[test]
fn quitting_with_work_running_offers_to_stop_it() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    let mut console = run_plan(&project, CHAIN);
    console.wait_for("partial words");
    console.press(ESC).press("\x03\x03").wait_for("1 plan is still running");
    assert_eq!(model.live().len(), 1);
    assert_eq!(console.press("s").wait(), 0);
    assert_eq!((project.owner(), &project.plans()[0]["status"]), (None, &"interrupted".into()));
    project.console(140, 40).wait_for("out-c");
}

#[test]
fn the_event_log_follows_the_selection_filters_pages_and_jumps() {
    let model = Model::start(output);
    let project = Project::new(&model);
    let steps: Vec<_> = (0..400).map(|at| format!("s{at}")).collect();
    project.run_plan(&steps.join(";")).0.success();
    let mut console = project.console(140, 40);
    console.wait_for("400/400");
    console.press("\t\tg").wait_for("plan_started");
    console.press("/step_completed s217\r").wait_until("one match", |screen| {
        screen.contains(" s217 ") && screen.matches(" plan_step").count() == 1
    });
    console.press("\r").wait_for("\"memo_replay\": false");
    console.press("o").wait_until("the step", |screen| {
        screen.lines().any(|row| row.contains('›') && row.contains("✓ s217"))
    });
    console.press("\t/").press(ESC).wait_until("its events", |screen| {
        screen.contains("plan_step_started") && screen.matches("llm_called").count() == 1
    });
}
