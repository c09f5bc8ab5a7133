//! A model's view of its plans, its control over them, and a step's way to fail.

use super::*;
use crate::support::plans::{output, step};

/// The step `b` gives up until it is told `HINT`.
fn model() -> Model {
    capable(|request| match step(request) {
        _ if request.system().contains("one step of a plan") && request.contains("HINT") => {
            Reply::text("mended")
        }
        "b" => Reply::tool("give_up", &json!({"reason": "the key file is missing"})),
        "" => obedient(request),
        _ => output(request),
    })
}

const STEPS: &str = "a; b a +read_file; c b";

#[test]
fn a_step_that_gives_up_fails_with_its_reason_and_can_go_on() {
    let model = model();
    let project = Project::new(&model);
    let (run, id) = project.run_plan(STEPS);
    assert_eq!(run.exits(1).events("plan_step_failed")[0]["error"], "the key file is missing");
    assert_eq!(
        model.requests().iter().map(Request::tools).collect::<Vec<_>>(),
        [vec![], vec!["read_file", "give_up"]]
    );
    project.run(&["plan", "resume", &id]).exits(1);
    assert!(results(&model.last())[0].contains("try again"));
    assert_eq!(model.steps(), ["a", "b", "b"]);
}

#[test]
fn the_model_sees_why_a_plan_failed_and_steers_it() {
    let model = model();
    let project = Project::new(&model);
    let (_, id) = project.run_plan(STEPS);
    let all = project.call("plan_status", &json!({}));
    let line =
        format!("plan {id}, \"The goal\": failed, 1 of 3 steps done; b: the key file is missing");
    assert!(all.contains(&line) && model.last().user().contains(&line), "{all}");
    assert!(model.wait_for(router::is_routing).contains(&line));
    let plan = project.call("plan_status", &json!({"plan_id": &id[..3]}));
    assert!(plan.contains("result: out-a") && plan.contains("- c (pending; after b)"), "{plan}");
    let failed = project.call("plan_status", &json!({"plan_id": id, "step_id": "b"}));
    assert!(failed.contains("Why it failed:\nthe key file is missing"), "{failed}");
    assert!(
        project
            .call("plan_status", &json!({"plan_id": id, "step_id": "z"}))
            .contains("its steps are a, b, c")
    );

    let tell = json!({"plan_id": id, "action": "tell", "text": "HINT"});
    assert!(project.call("control_plan", &tell).starts_with("Done."));
    project.run(&["plan", "wait", &id]).success().stdout_has("mended");
    project.run(&["run", "and now?"]).success();
    let last = model.last();
    assert!(
        last.user().contains("No plan is unfinished")
            && last.contents("assistant").contains(&"mended")
    );
}

#[test]
fn discarding_asks_and_other_agents_plans_are_refused() {
    let model = model();
    let project = Project::new(&model);
    let (_, id) = project.peer("a").run_plan(STEPS);
    let discard = json!([["control_plan", {"plan_id": id, "action": "discard"}]]).to_string();
    project.run(&["--agent", "a", "run", &discard]).success().stdout_has("only it or the operator");
    for (choice, plans_left) in [("deny", 1), ("allow", 0)] {
        let asked =
            project.run(&["run", &discard, "--json"]).exits(3).events("question_asked").remove(0);
        assert_eq!(asked["ask"]["action"], format!("discard plan {id} (The goal)"));
        project.run(&["inbox", "answer", asked["question_id"].as_str().unwrap(), choice]).success();
        assert_eq!(project.plans().len(), plans_left);
    }
    assert!(
        project
            .call("control_plan", &json!({"plan_id": id, "action": "resume"}))
            .contains("no plan")
    );
}

#[test]
fn a_plan_that_a_model_resumes_keeps_its_own_model() {
    let (own, chatting) = (model(), model());
    let mut project = Project::new(&own);
    let (_, id) = project.run_plan(STEPS);
    project.flags = Project::new(&chatting).flags.clone();
    project.call("control_plan", &json!({"plan_id": id, "action": "retry", "step_id": "a"}));
    project.run(&["plan", "wait", &id]).exits(1);
    assert_eq!(own.steps(), ["a", "b", "a", "b"]);
}

#[test]
fn a_revision_keeps_the_plan_and_the_first_words() {
    let model = capable(|request| match (step(request), said(request).strip_prefix("revise ")) {
        ("", old) => Reply::tool(
            "plan",
            &json!({"goal": "G", "replaces": old, "steps": [{"id": "s", "description": "s", "attempts": old.map(|_| 2)}]}),
        ),
        _ => Reply::error(400, "no"),
    });
    let project = Project::new(&model);
    project.run(&["run", "FIRST WORDS"]).exits(1);
    project
        .run(&[
            "run",
            "--new",
            &format!("revise {}", project.plans()[0]["plan_id"].as_str().unwrap()),
        ])
        .exits(1);
    assert_eq!(project.plans().len(), 1);
    assert!(step(&model.last()) == "s" && model.last().contains("FIRST WORDS"));
}

#[test]
fn a_capable_step_may_take_more_turns_and_only_equal_results_brake_it() {
    let model = capable(|request| match (step(request), request.tool_results().len()) {
        ("count", 0..40) => Reply::tool("shell", &json!({"command": "echo x >> n; wc -l < n"})),
        ("same", _) => Reply::tool("shell", &json!({"command": "echo same"})),
        _ => output(request),
    });
    let project = Project::new(&model);
    project.config(ALLOW_ALL).run_plan("count +shell").0.success();
    assert_eq!(project.read("n").lines().count(), 40);
    let braked = project.run_plan("same +shell").0.exits(3);
    assert_eq!(braked.events("tool_completed").len(), 5);
}

#[test]
fn cached_input_counts_a_tenth_toward_a_limit() {
    for (cached, code) in [(900, 0), (0, 3)] {
        let model = capable(move |_| {
            let usage = json!({"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": cached}});
            Reply::chunks([
                json!({"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}], "usage": usage}),
            ])
        });
        Project::new(&model)
            .config("limits: {plan_tokens: 400}")
            .run_plan("a; b a; c b")
            .0
            .exits(code);
    }
}

#[test]
fn a_model_can_read_a_plans_exact_keys_and_revise_a_parameter_that_was_set() {
    let model = capable(obedient);
    let project = Project::new(&model);
    project.steps(
        "params: {p: {default: src}}
steps:
- {id: a, run: 'echo a >> log; echo []', output: {type: array}}
- {id: b, run: 'echo $PARAM_P >> log', depends_on: [a]}",
    );
    project.run_steps(&["--param", "p=lib"]).success();
    let id = project.plans()[0]["plan_id"].clone();
    let status = project.call("plan_status", &json!({"plan_id": id}));
    let mut plan: Value = serde_json::from_str(status.trim_end().lines().last().unwrap()).unwrap();
    plan["replaces"] = id;
    project.call("plan", &plan);
    assert_eq!(project.sorted("log"), "a lib");
    plan["params"]["p"]["default"] = "app".into();
    project.call("plan", &plan);
    assert_eq!(project.sorted("log"), "a app lib");
}
