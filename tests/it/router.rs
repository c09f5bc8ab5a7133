//! The router's decisions, and what follows from each.

use serde_json::{Value, json};

use crate::support::plans::{output, step};
use crate::support::routing::{self, Route, Step};
use crate::support::{Model, Project, Reply};

fn decide(route: Route) -> (Model, Value) {
    let model = routing::model(move |_| route.clone(), |_| Reply::text("a reply"));
    let project = Project::new(&model);
    let decision = project.run(&["route", "the message", "--json"]).success().json().remove(0);
    assert!(project.events().is_empty(), "route acts on nothing");
    (model, decision)
}

#[test]
fn four_intents_end_in_a_direct_reply_that_has_seen_no_skill() {
    for intent in ["chitchat", "memory_recall", "stable_knowledge", "clarification"] {
        let (model, decision) = decide(Route::intent(intent));
        assert_eq!(
            (&decision["intent"], &decision["reply_text"]),
            (&json!(intent), &json!("a reply"))
        );
        assert_eq!([&decision["skills_to_run"], &decision["messages_to_agents"]], [&json!([]); 2]);
        assert_eq!(model.requests().len(), 2);
        assert!(model.requests().iter().all(|request| !request.contains("review-diff")));
    }
}

#[test]
fn below_the_least_confidence_a_task_becomes_a_question() {
    let (model, decision) = decide(Route::skill("review-diff").confidence(0.59));
    assert_eq!(
        (&decision["intent"], &decision["skills_to_run"]),
        (&json!("clarification"), &json!([]))
    );
    assert!(model.requests()[1].contains("ask one short question"));
    assert_eq!(
        decide(Route::skill("review-diff").confidence(0.6)).1["skills_to_run"][0]["skill"],
        "review-diff"
    );
}

#[test]
fn an_invalid_choice_goes_back_twice_and_then_fails_visibly() {
    for (choice, reason) in [
        (&["review-diff", "peer"][..], "cannot be chosen together"),
        (&["juggle"], "not an option"),
    ] {
        let model = routing::model(move |_| Route::direct().using(choice), output);
        let project = Project::new(&model);
        project.write(".reyn/agents/peer/profile.yaml", "name: peer\nrole: Helps");
        project.run(&["run", "do it"]).exits(1).stderr_has(reason);
        assert_eq!(model.count(|request| request.schema() == Some(routing::MATCH)), 3);
        assert!(model.requests()[3].user().contains(reason));
        assert!(project.read(".reyn/agents/default/history.jsonl").contains("do it"));
    }
}

#[test]
fn a_plan_for_one_step_is_chosen_again_without_that_option() {
    let model = Model::start(|request| match request.schema() {
        Some(routing::MATCH) if request.user().contains("- plan:") => {
            Reply::json(&json!({"steps": 1, "use": ["plan"]}))
        }
        _ => Route::skill("review-diff").answer(request).unwrap(),
    });
    let decision =
        Project::new(&model).run(&["route", "check it", "--json"]).success().json().remove(0);
    assert_eq!(
        (&decision["plan"], &decision["skills_to_run"][0]["skill"]),
        (&Value::Null, &json!("review-diff"))
    );
}

#[test]
fn match_is_told_of_listed_steps_and_its_plan_then_stands() {
    let model = Model::start(|request| match request.schema() {
        Some(routing::CLASSIFY) => {
            Reply::json(&json!({"intent": "task", "confidence": 0.9, "steps": 3}))
        }
        Some(routing::MATCH) => Reply::json(&json!({"steps": 1, "use": ["plan"]})),
        _ => Route::chain("Goal", &["a", "b", "c"]).answer(request).unwrap(),
    });
    let decision =
        Project::new(&model).run(&["route", "a, b, c", "--json"]).success().json().remove(0);
    assert_eq!(decision["plan"]["steps"][2]["description"], "c");
    assert!(model.requests()[1].user().ends_with("It lists several steps.\nRequest: a, b, c"));
}

#[test]
fn a_dependency_on_a_later_step_is_outside_the_schema_and_is_sent_back() {
    let steps = || [Step::new("one"), Step::new("two").after(&[3]), Step::new("three")];
    let model = routing::model(move |_| Route::plan("goal", steps()), output);
    Project::new(&model).run(&["run", "plan it"]).exits(1).stderr_has("step_2 depends on step_3");
    let wiring = model.wait_for(|request| request.schema() == Some(routing::WIRING));
    let second = &wiring.body["response_format"]["json_schema"]["schema"]["properties"]["step_2"];
    assert_eq!(second["properties"]["depends_on"]["items"]["enum"], json!(["step_1"]));
}

#[test]
fn the_last_step_gets_every_result_that_no_other_step_uses() {
    let steps = [
        Step::new("one"),
        Step::new("two").after(&[1]),
        Step::new("three"),
        Step::new("choose").after(&[3]),
    ];
    let (_, decision) = decide(Route::plan("goal", steps));
    assert_eq!(decision["plan"]["steps"][3]["depends_on"], json!(["step_2", "step_3"]));
}

#[test]
fn a_revision_sees_the_last_plan_and_changes_it_in_place() {
    let route = |message: &str| match message {
        "merge them" => Route::chain("Goal", &["both", "end"]).revising(),
        _ => Route::chain("Goal", &["part one", "part two", "end"]),
    };
    let model = routing::model(route, |request| {
        if step(request) == "part one" { Reply::new().stall() } else { output(request) }
    });
    let project = Project::new(&model);
    let first = project.spawn(&["run", "three things"]);
    model.wait_for_step("part one");
    assert_eq!(project.run(&["run", "merge them"]).success().stdout, "out-end\n");
    first.wait().success().stderr_has("revised").stdout_has("out-end");
    assert!(
        routing::question(&model.requests().into_iter().rfind(routing::is_planning).unwrap())
            .contains("step_2: part two")
    );
    assert_eq!(project.plans().len(), 1);
}

#[test]
fn a_follow_up_hands_on_what_it_refers_to() {
    let route = |message: &str| {
        if message == "sum that up" {
            Route::skill("summarize-files").follow_up()
        } else {
            Route::chitchat()
        }
    };
    let model = routing::model(route, |_| Reply::text("A long story."));
    let project = Project::new(&model);
    project.run(&["run", "tell me something"]).success();
    project.run(&["run", "sum that up"]).success();
    assert!(model.requests().pop().unwrap().contains("the assistant said:\nA long story."));
}

#[test]
fn among_many_agents_the_one_whose_role_fits_is_offered() {
    let model = routing::model(|_| Route::direct(), output);
    let project = Project::new(&model);
    for at in 0..60 {
        let role = if at == 59 { "Repairs bicycles" } else { "Files papers" };
        project.write(format!(".reyn/agents/a{at:02}/profile.yaml"), format!("role: {role}"));
    }
    project.run(&["route", "repair my bicycle"]).success();
    let menu = model.wait_for(|request| request.schema() == Some(routing::MATCH));
    assert!(menu.user().contains("a59 (agent)") && menu.user().matches("(agent)").count() < 30);
}

#[test]
fn a_japanese_request_runs_as_search_analyse_write() {
    const REQUEST: &str = "エージェントフレームワークの上位3つを調べ、設計思想を比べて、500字の要約を書いてください。";
    let steps = || {
        [
            Step::new("検索").using(&["web_search"]),
            Step::new("分析").after(&[1]),
            Step::new("執筆").after(&[1, 2]),
        ]
    };
    let model = routing::model(
        move |_| Route::plan("調査", steps()),
        |request| match (step(request), &request.tool_results()[..]) {
            ("検索", []) => Reply::tool("web_search", &json!({"query": "フレームワーク"})),
            ("検索", [found]) => Reply::text(found),
            _ => output(request),
        },
    );
    let project = with_search(&model);
    assert_eq!(
        project
            .run(&["run", REQUEST])
            .success()
            .stderr_has("step_3 completed — delivering result")
            .stdout,
        "out-執筆\n"
    );
    assert!(model.requests()[0].contains(REQUEST));
    let last = model.wait_for_step("執筆");
    assert!(last.contains("https://example.org/three") && last.contains("out-分析"));
}

#[test]
fn a_fresh_lookup_is_researched_and_told_to_cite() {
    let model = routing::model(
        |_| Route::research(),
        |request| match request.tool_results()[..] {
            [] => Reply::tool("web_search", &json!({"query": "news"})),
            _ => Reply::text(request.tool_results().concat()),
        },
    );
    with_search(&model).run(&["run", "any news?"]).success().stdout_has("https://example.org/");
    let last = model.requests().pop().unwrap();
    assert!(last.user().contains("cite") && last.tools() == ["web_search", "web_fetch"]);
}

/// The model's server stands in for a search service too.
fn with_search(model: &Model) -> Project {
    model.serve("/search", json!({"results": [{"title": "三つ", "url": "https://example.org/three", "content": "本文"}]}));
    let project = Project::new(model);
    project.config(&format!(
        "web: {{search: {{backend: searxng, url: '{}'}}}}",
        model.url().trim_end_matches("/v1")
    ));
    project
}

#[test]
fn eval_counts_intents_and_targets_and_names_a_bad_line() {
    let model = routing::model(
        |message| if message == "review" { Route::skill("review-diff") } else { Route::chitchat() },
        output,
    );
    let project = Project::new(&model);
    let cases = [
        json!({"message": "hi", "intent": "chitchat"}),
        json!({"message": "why?", "intent": "stable_knowledge"}),
        json!({"message": "review", "intent": "task", "skill": "review-diff"}),
        json!({"message": "review", "intent": "task", "plan": true}),
    ];
    project.write(
        "cases.jsonl",
        format!("\u{feff}{}\r\n\r\n", cases.map(|case| case.to_string()).join("\r\n")),
    );
    let report =
        project.run(&["eval", "routing", "cases.jsonl", "--json"]).success().json().remove(0);
    assert_eq!(
        [
            &report["accuracy"],
            &report["targets_correct"],
            &report["confusion"]["stable_knowledge"]["chitchat"]
        ],
        [&json!(0.75), &json!(1), &json!(1)]
    );
    project.write("cases.jsonl", "\n{\"message\": \"hi\", \"intent\": \"greeting\"}");
    project.run(&["eval", "routing", "cases.jsonl"]).exits(2).stderr_has("cases.jsonl:2");
}

#[test]
fn a_file_named_with_either_sign_reaches_a_plan_whose_goal_leaves_it_out() {
    for message in ["study @notes.md", "study ＠notes.md"] {
        let route = |_: &str| Route::chain("Study", &["one", "two", "three"]);
        let model = routing::model(route, |_| Reply::text("ok"));
        Project::new(&model).write("notes.md", "the content").run(&["run", message]).success();
        assert!(model.requests().pop().unwrap().contains("the content"), "{message}");
    }
}

#[test]
fn an_earlier_file_does_not_stand_in_for_a_mistyped_one() {
    let model = routing::model(|_| Route::chitchat(), |_| Reply::text("ok"));
    let project = Project::new(&model);
    project.write("old.md", "the content").run(&["run", "see @old.md"]).success();
    project.run(&["run", "see @nwe.md"]).success();
    let last = model.requests().pop().unwrap();
    assert!(!last.user().contains("the content") && last.user().matches("nwe.md").count() == 2);
}

#[test]
fn a_slash_command_from_a_shell_reaches_no_model() {
    let model = Model::always("unused");
    for command in ["run", "route"] {
        Project::new(&model).run(&[command, "/plan list"]).exits(2).stderr_has("in the console");
    }
    assert!(model.requests().is_empty());
}
