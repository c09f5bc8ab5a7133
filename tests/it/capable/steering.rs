//! Words for work that is under way: `plan tell`, joined messages, and `!COMMAND`.

use super::*;
use crate::support::Gate;
use crate::support::plans::step;

/// The step that a request is for, whatever it has been told since.
fn own_step(request: &Request) -> &str {
    request.contents("user")[0].rsplit_once("Your step:\n").unwrap_or_default().1
}

/// A step named `bad…` fails until it hears `HINT`, and one named `held…` waits for the gate.
fn model(gate: &Gate) -> Model {
    let gate = gate.clone();
    Model::start(move |request| match own_step(request) {
        name if request.contents("user").len() > 1 || said(request) == "HINT" => {
            Reply::text(format!("{}-told-{}", name.lines().next().unwrap(), said(request)))
        }
        name if name.starts_with("bad") => Reply::error(400, "no"),
        name if name.starts_with("held") => Reply::text("untold").after(&gate),
        name if !request.tools().is_empty() && request.tool_results().is_empty() => {
            Reply::tool("shell", &json!({"command": format!("echo {name} >> ran")}))
        }
        name => Reply::text(format!("out-{name}")),
    })
}

#[test]
fn a_step_cannot_complete_with_words_unread_and_they_survive_a_kill() {
    for is_killed in [false, true] {
        let gate = Gate::new();
        let model = model(&gate);
        let project = Project::new(&model);
        let (running, id) = project.start_plan("held; after held");
        model.wait_for_step("held");
        project.run(&["plan", "tell", &id, "held", "HINT", "--detach"]).success();
        if is_killed {
            running.kill();
            project.run(&["plan", "resume"]).success();
        } else {
            gate.open();
            running.wait().success();
            assert!(extends(&model.requests()[1], &model.requests()[0]));
        }
        assert!(model.wait_for_step("after").contains("held-told-HINT"));
        assert_eq!(model.requests().len(), 3);
        assert!(!model.last().user().ends_with("HINT"));
    }
}

#[test]
fn a_hint_to_a_failed_plan_runs_only_what_is_left() {
    let model = model(&Gate::new());
    let project = Project::new(&model);
    let (run, id) = project.run_plan("good; bad1; bad2; bad3");
    run.exits(1);
    project.run(&["plan", "tell", &id, "bad1", "HINT"]).exits(1);
    assert_eq!(model.requests().len(), 5);
    let run = project.run(&["plan", "tell", &id, "HINT"]).success();
    assert_eq!(run.stdout, "out-good\n\nbad1-told-HINT\n\nbad2-told-HINT\n\nbad3-told-HINT\n");
    assert_eq!(model.requests().len(), 7);
    project.run(&["plan", "tell", &id, "more"]).exits(2).stderr_has("name a step");
}

#[test]
fn a_completed_step_goes_on_from_its_old_calls_and_its_dependents_run_again() {
    let model = model(&Gate::new());
    let project = Project::new(&model);
    let (run, id) = project.config(ALLOW_ALL).run_plan("a +shell; b a; other");
    run.success();
    let before = model.wait_for(|request| !request.tool_results().is_empty());
    project.run(&["plan", "tell", &id, "a", "shorter"]).success();
    let [told, dependent] = &model.requests()[4..] else { panic!("not two more requests") };
    assert!(extends(told, &before) && told.contents("assistant").contains(&"out-a"));
    assert!(step(dependent) == "b" && dependent.contains("a-told-shorter"));
    assert_eq!(project.read("ran"), "a\n");
    project.run(&["plan", "result", &id, "a", "--attempt", "1"]).success().stdout_has("out-a");
}

#[test]
fn a_step_with_no_model_refuses_and_a_paused_plan_stays_paused() {
    let gate = Gate::new();
    let model = model(&gate);
    let project = Project::new(&model);
    let steps = json!([{"id": "held", "description": "held"}, {"id": "s", "description": "s", "skill": "tidy", "depends_on": ["held"]}]);
    project.skill("tidy").write("plan.json", json!({"goal": "G", "steps": steps}).to_string());
    let id =
        project.run(&["plan", "run", "plan.json", "--detach"]).success().stdout.trim().to_owned();
    model.wait_for_step("held");
    project.run(&["plan", "tell", &id, "s", "HINT"]).exits(2).stderr_has("no model of its own");
    project.run(&["plan", "tell", &id, "held", " "]).exits(2);
    project.run(&["plan", "pause", &id]).success();
    project.run(&["plan", "tell", &id, "HINT", "--detach"]).success().stderr_has("is paused");
    gate.open();
    project.run(&["plan", "wait", &id]).exits(3);
    assert_eq!(model.requests().len(), 1);
    project.run(&["plan", "resume", &id]).success();
    assert!(model.last().contains("held-told-HINT"));
}

#[test]
fn the_key_and_the_command_tell_and_the_inspector_shows_it() {
    let gate = Gate::new();
    let model = model(&gate);
    let project = Project::new(&model);
    let mut console = project.plan("held").console(140, 40);
    console.send("/plan run plan.json").wait_for("] started: ");
    model.wait_for_step("held");
    let id = project.plans()[0]["plan_id"].as_str().unwrap().to_owned();
    console.send(&format!("/plan tell {id} held use tabs")).wait_for("told held: use tabs");
    console.press("\tt").wait_for("Your words");
    console.send("and be brief").wait_for("told held: and be brief");
    console.press("\t\t").send(&format!("/plan show {id} held")).wait_for("you told it · unread");
    gate.open();
    console.wait_for("reads your words");
    assert!(model.last().user().ends_with("use tabs\n\nand be brief"));
}

#[test]
fn a_message_joins_a_turn_that_is_using_tools() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = capable(move |request| match (said(request), results(request).len()) {
        ("look", 0) => Reply::tool("list_dir", &json!({})),
        ("look", _) => Reply::text("First thought").wait(&held),
        (more, _) => Reply::text(format!("Now with {more}")),
    });
    let project = Project::new(&model);
    let mut console = project.console(140, 40);
    console.send("look").wait_for("First thought");
    console.send("the docs too").wait_for("user_message_joined");
    gate.open();
    console.wait_for("Now with the docs too");
    let asked = model.replies_asked();
    assert!(extends(&asked[2], &asked[1]) && model.requests().len() == 4);
    assert_eq!(project.wait_for_answers(2), ["First thought", "Now with the docs too"]);
    assert_eq!(project.events_of("user_message_received").len(), 1);
}

#[test]
fn a_command_runs_unasked_and_the_next_turn_has_its_output() {
    let model = capable(obedient);
    let project = Project::new(&model);
    let mut console = project.console(140, 40);
    console.send("!echo $((6 * 7))-answer; exit 3").wait_for("42-answer");
    assert!(model.requests().is_empty());
    console.send("why?").wait_for("about why?");
    assert!(model.last().contains("$ echo $((6 * 7))") && model.last().contains("42-answer"));
    drop(console);
    project.run(&["run", "!touch made"]).success();
    let mut console = project.config("permissions: {shell: deny}").console(140, 40);
    console.send("!touch made").wait_for("permissions.shell");
    assert!(!project.path("made").exists());
}

#[test]
fn a_step_that_runs_again_as_a_dependent_keeps_its_words() {
    let model = model(&Gate::new());
    let project = Project::new(&model);
    let id = project.run_plan("a; b a").1;
    project.run(&["plan", "tell", &id, "b", "HINT"]).success();
    project.run(&["plan", "retry", &id, "a"]).success().stdout_has("b-told-HINT");
    assert_eq!(project.run(&["plan", "retry", &id, "b"]).success().stdout, "out-b\n");
}

#[test]
fn a_queued_command_keeps_no_message_from_joining() {
    let model = capable(|request| match results(request).len() {
        0 => Reply::tool("list_dir", &json!({})),
        _ => Reply::text("First thought").stall(),
    });
    let project = Project::new(&model);
    let mut console = project.console(140, 40);
    console.send("look").wait_for("First thought");
    console.send("!pwd").wait_for("queued");
    console.send("stop that").wait_for("user_message_joined");
}

#[test]
fn an_item_keeps_its_words_when_what_it_is_given_changes() {
    let model = model(&Gate::new());
    let project = Project::new(&model);
    let plan = |version| {
        format!(
            "steps: [{{id: a, run: echo {version}}}, {{id: b, depends_on: [a], for_each: [x], description: '{{{{ item }}}}'}}]"
        )
    };
    project.steps(&plan(1)).run_steps(&[]).success();
    project.on_plan("tell", &["b", "HINT", "--item", "x"]).success();
    project.steps(&plan(2)).on_plan("revise", &["plan.yaml"]).success().stdout_has("x-told-HINT");
    assert!(model.last().contains("Result of a:\n2"));
}
