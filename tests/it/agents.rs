//! Profiles, topologies, and chains of messages between agents.

use serde_json::{Value, json};

use crate::support::routing::{self, Route};
use crate::support::{Gate, Model, Project, Reply, Request};

fn with_agents(project: Project, names: &[&str]) -> Project {
    for name in names {
        project.write(
            format!(".reyn/agents/{name}/profile.yaml"),
            format!("name: {name}\nrole: ROLE-{name}\n"),
        );
    }
    project
}

fn writes_to(project: &Project, agent: &str) -> Value {
    project.run(&["agent", "show", agent, "--json"]).success().json()[0]["writes_to"].take()
}

/// `via a b` goes to `a` as `via b`, and a bare `via` is answered directly.
fn relay(message: &str) -> Route {
    match message.split(' ').collect::<Vec<_>>()[..] {
        ["via", next, ref rest @ ..] => {
            Route::agents(&[(next, &[&["via"], rest].concat().join(" "))])
                .saying(&format!("Asking {next}."))
        }
        _ => Route::direct(),
    }
}

/// The agent that a reply is asked of, by its role.
fn speaker(request: &Request) -> String {
    let system = request.system();
    let role = system.split_once("ROLE-").map_or("default", |(_, role)| role);
    role.chars().take_while(char::is_ascii_lowercase).collect()
}

/// `<a:<b:>>`: each agent wraps the answer that it was given, if any.
fn wrap(request: &Request) -> Reply {
    let given = request.user();
    let inner =
        given.find("<<").zip(given.rfind(">>")).map_or("", |(start, end)| &given[start..end + 2]);
    Reply::text(format!("<<{}{inner}>>", speaker(request)))
}

fn answers(events: &[Value], agent: &str) -> Vec<Value> {
    let is_answer = |event: &&Value| event["kind"] == "agent_message" && event["agent"] == agent;
    events.iter().filter(is_answer).map(|event| event["text"].clone()).collect()
}

#[test]
fn each_kind_of_topology_permits_its_own_edges() {
    let project = with_agents(Project::bare(), &["a", "b", "c", "free"]);
    assert_eq!(writes_to(&project, "a"), json!(["default", "b", "c", "free"]));
    for (kind, edges) in [
        ("network", json!([["b", "c"], ["a", "c"], ["a", "b"]])),
        ("team", json!([["b"], ["a", "c"], ["b"]])),
        ("pipeline", json!([["b"], ["c"], []])),
    ] {
        project
            .run(&["topology", "new", "t", "--kind", kind, "--members", "a,b,c", "--leader", "b"])
            .success();
        assert_eq!(json!(["a", "b", "c"].map(|agent| writes_to(&project, agent))), edges, "{kind}");
        assert_eq!(writes_to(&project, "free"), json!(["default"]));
        project.run(&["topology", "rm", "t"]).success();
    }
    project.write(".reyn/topologies/on.yaml", "kind: pipeline\nmembers: [a, b]");
    project.write(".reyn/topologies/back.yml", "Kind: Pipeline\r\nmembers: [b, a]\r\n");
    assert_eq!((writes_to(&project, "a"), writes_to(&project, "b")), (json!(["b"]), json!(["a"])));
}

#[test]
fn a_broken_file_is_named_and_loosens_nothing() {
    let project = with_agents(Project::bare(), &["a", "b"]);
    project.write(".reyn/agents/b/profile.yaml", "role: x\nallowed_skills: {a: b}");
    project
        .run(&["agent"])
        .success()
        .stderr_has("b/profile.yaml:2: allowed_skills: expected a list");
    project.run(&["--agent", "b", "skills"]).exits(2).stderr_has("profile.yaml:2");
    assert_eq!(writes_to(&project, "a"), json!(["default"]));

    project.write(".reyn/topologies/t.yaml", "kind: team\nmembers: [a]\nleader: z");
    project.run(&["topology"]).success().stderr_has("t.yaml:3: leader: z is not among the members");
    assert_eq!(writes_to(&project, "a"), json!([]));
}

#[test]
fn creating_refuses_bad_input_and_overwrites_nothing() {
    let project = Project::bare();
    project
        .run(&["agent", "new", "a", "--role", "yes: \"it\" #1", "--allowed-skills", ""])
        .success();
    project.run(&["agent", "new", "a"]).exits(2).stderr_has("exists already");
    let shown = project.run(&["agent", "show", "a", "--json"]).success().json().remove(0);
    assert_eq!((&shown["role"], &shown["allowed_skills"]), (&json!("yes: \"it\" #1"), &json!([])));
    project.run(&["agent", "new", "../a"]).exits(2).stderr_has("not a valid agent name");
    project
        .run(&["topology", "new", "t", "--members", "a,z"])
        .exits(2)
        .stderr_has("the agents are default, a");
    project
        .run(&["topology", "new", "t", "--members", "a", "--kind", "team"])
        .exits(2)
        .stderr_has("--leader");
    project.run(&["topology", "rm", "../agents/a/profile"]).exits(2);
}

#[test]
fn removing_an_agent_keeps_its_history_and_refuses_while_it_has_work() {
    let model = routing::model(
        |_| Route::chitchat(),
        |request| {
            if request.contains("STALL") { Reply::new().stall() } else { Reply::text("Hello.") }
        },
    );
    let project = with_agents(Project::new(&model), &["a"]);
    project.write("plan.yaml", "goal: g\nsteps: [{id: s, description: STALL}]");
    project.run(&["--agent", "a", "run", "good morning"]).success();
    let mut running = project.spawn(&["--agent", "a", "plan", "run", "plan.yaml", "--json"]);
    let started = running.wait_for_event("plan_started");
    let plan = started["plan_id"].as_str().unwrap();
    running.kill();

    project.run(&["agent", "rm", "a"]).exits(2).stderr_has(plan);
    project.run(&["agent", "rm", "default"]).exits(2);
    project.run(&["plan", "discard", plan]).success();
    project.run(&["agent", "rm", "a"]).success().stdout_has("history and memories stay");
    project.run(&["--agent", "a", "run", "hello"]).exits(2).stderr_has("no agent \"a\"");
    assert!(project.read(".reyn/agents/a/history.jsonl").contains("good morning"));
}

#[test]
fn two_peers_work_at_once_and_the_user_gets_one_combined_answer() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = routing::model(
        |message| match message {
            "both" => Route::agents(&[("a", "left"), ("b", "right")]).saying("Asking both."),
            _ => Route::direct(),
        },
        move |request| match speaker(request).as_str() {
            "default" => Reply::text("Combined."),
            peer => Reply::text(format!("finding of {peer}")).after(&held),
        },
    );
    let project = with_agents(Project::new(&model), &["a", "b"]);
    let mut running = project.spawn(&["run", "both", "--json"]);
    assert_eq!(running.wait_for_event("agent_message")["text"], "Asking both.");
    for peer in ["a", "b"] {
        model.wait_for(|request| !routing::is_routing(request) && speaker(request) == peer);
    }
    gate.open();
    let events = running.wait().success().json();
    assert_eq!(answers(&events, "default"), ["Asking both.", "Combined."]);
    assert_eq!(
        model.count(|request| request.contains("finding of a") && request.contains("finding of b")),
        1
    );
    assert!(events.iter().all(|event| event["chain_id"] == events[0]["chain_id"]), "{events:#?}");
}

#[test]
fn on_ollama_answers_are_combined_at_temperature_0() {
    let ollama = json!({"system_fingerprint": "fp_ollama", "choices": []});
    let model = routing::model(relay, move |_| Reply::new().chunk(&ollama).more("found"));
    with_agents(Project::new(&model), &["a"]).run(&["run", "via a"]).success();
    let combining = model.requests().pop().unwrap();
    assert!(combining.contains("Answer of a"));
    assert_eq!(combining.body["temperature"], 0);
}

#[test]
fn the_split_may_add_a_peer_and_gives_each_peer_one_message() {
    let parts = [("a", "left"), ("b", "middle"), ("a", "right"), ("a", "left")];
    let model = routing::model(move |_| Route::agents(&parts).using(&["a"]), wrap);
    let project = with_agents(Project::new(&model), &["a", "b"]);
    assert_eq!(
        project.run(&["route", "all", "--json"]).success().json()[0]["messages_to_agents"],
        json!([{"to": "a", "request": "left\nright"}, {"to": "b", "request": "middle"}])
    );
    let split = model.wait_for(|request| request.schema() == Some(routing::DELEGATE));
    let schema = &split.body["response_format"]["json_schema"]["schema"];
    assert!(schema["properties"]["parts"]["maxItems"].as_u64().unwrap() >= 4, "{schema}");
}

#[test]
fn a_split_is_refused_if_it_is_empty_or_names_a_peer_out_of_reach() {
    for (parts, reason) in [
        (&[][..], "at least one part"),
        (&[("a", " ")], "the request to a is empty"),
        (&[("a", "left"), ("b", "right")], "\"b\" is not an agent; the agents are: a"),
    ] {
        let model = routing::model(move |_| Route::agents(parts).using(&["a"]), wrap);
        let project = with_agents(Project::new(&model), &["a", "b"]);
        project.write(".reyn/topologies/line.yaml", "kind: pipeline\nmembers: [default, a, b]");
        project.run(&["run", "all"]).exits(1).stderr_has(reason);
        assert!(project.events_of("agent_message_sent").is_empty());
    }
}

#[test]
fn a_peer_replies_only_after_its_own_peers_even_in_a_pipeline() {
    let model = routing::model(relay, wrap);
    let project = with_agents(Project::new(&model), &["a", "b"]);
    project.write(".reyn/topologies/line.yaml", "kind: pipeline\nmembers: [default, a, b]");
    assert_eq!(project.run(&["run", "via a b"]).success().stdout, "<<default<<a<<b>>>>>>\n");
    assert_eq!(answers(&project.events(), "a"), ["<<a<<b>>>>"]);

    let skipping = project.run(&["run", "via b", "--json"]).exits(1);
    assert_eq!(skipping.events("agent_message_sent").len(), 0);
}

#[test]
fn agents_that_keep_writing_to_each_other_stop_at_the_hop_limit() {
    let route = |message: &str| match message {
        "ping" => Route::agents(&[("a", "pong")]),
        _ => Route::agents(&[("default", "ping")]),
    };
    let model = routing::model(route, |request| Reply::text(request.user()));
    let project = with_agents(Project::new(&model), &["a"]);
    let run = project.run(&["run", "ping", "--json"]);
    assert_eq!(run.events("agent_message_sent").len(), 3);
    let events = run.json();
    let outcome = events.iter().rfind(|event| event["turn"] == events[0]["seq"]).unwrap();
    assert!(outcome.to_string().contains("max_hop_depth"), "{outcome}");
}

#[test]
fn two_agents_that_ask_each_other_at_once_both_answer() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = Model::start(move |request| {
        let routed = routing::message(request).and_then(|message| relay(message).answer(request));
        routed.unwrap_or_else(|| wrap(request)).after(&held)
    });
    let project = with_agents(Project::new(&model), &["a", "b"]);
    let first = project.spawn(&["--agent", "a", "run", "via b"]);
    model.wait_for_live(1);
    let second = project.spawn(&["--agent", "b", "run", "via a"]);
    model.wait_for_live(2);
    gate.open();
    assert_eq!(first.wait().success().stdout, "<<a<<b>>>>\n");
    assert_eq!(second.wait().success().stdout, "<<b<<a>>>>\n");
}

#[test]
fn a_silent_peer_times_out_and_the_error_reaches_the_user() {
    let model = routing::model(relay, |request| match speaker(request).as_str() {
        "a" => Reply::new().stall(),
        _ => Reply::text(request.user()),
    });
    let project = with_agents(Project::new(&model), &["a"]);
    project.config("multi_agent: {chain_timeout_seconds: 0.3}");
    let run = project.run(&["run", "via a", "--json"]);
    assert!(matches!(&run.events("chain_timeout")[..], [event] if event["agent"] == "default"));
    assert!(project.read(".reyn/agents/default/history.jsonl").contains("chain_timeout_seconds"));
    assert_eq!(project.run(&["plan", "resume"]).success().stdout, "");
}

#[test]
fn discarding_a_peers_plan_tells_the_agent_that_waits() {
    let route = |message: &str| match message {
        "via" => Route::chain("Work", &["STALL", "Finish"]),
        _ => relay(message),
    };
    let model = routing::model(route, |request| {
        if request.contains("STALL") { Reply::new().stall() } else { Reply::text(request.user()) }
    });
    let project = with_agents(Project::new(&model), &["a"]);
    let mut running = project.spawn(&["run", "via a", "--json"]);
    let started = running.wait_for_event("plan_started");
    assert_eq!(started["header"]["parent_chain_id"], running.json()[0]["chain_id"]);
    project.run(&["plan", "discard", started["plan_id"].as_str().unwrap()]).success();
    running.wait();
    assert!(project.read(".reyn/agents/default/history.jsonl").contains("discarded"));
}

#[test]
fn a_question_from_a_peers_skill_reaches_the_inbox_and_its_answer_ends_the_chain() {
    let route =
        |message: &str| if message == "via" { Route::skill("pick") } else { relay(message) };
    let model = routing::model(route, |request| match request.tool_results()[..] {
        [] if request.contains("PICK") => {
            Reply::tool("ask_user", &json!({"question": "Which colour?"}))
        }
        [] => wrap(request),
        [.., answer] => Reply::text(format!("<<{answer}>>")),
    });
    let project = with_agents(Project::new(&model), &["a"]);
    project.write(
        ".agents/skills/pick/SKILL.md",
        "---\ndescription: Picks\ntools: [ask_user]\n---\nPICK",
    );
    project.run(&["run", "via a"]).exits(3).stderr_has("Which colour?");
    let question = project.run(&["inbox", "--json"]).json().remove(0);
    assert!(question.to_string().contains("\"agent\":\"a\""), "{question}");
    let answered = project.run(&["inbox", "answer", question["id"].as_str().unwrap(), "teal"]);
    answered.success().stdout_has("<<default<<").stdout_has("teal");
}

#[test]
fn a_plan_step_takes_an_agents_answer_as_its_result() {
    let model = routing::model(|_| Route::direct(), wrap);
    let project = with_agents(Project::new(&model), &["a"]);
    project.write("plan.yaml", "goal: g\nsteps: [{id: s, description: Look into it, agent: a}]");
    assert_eq!(project.run(&["plan", "run", "plan.yaml"]).success().stdout, "<<a>>\n");
    project.run(&["--agent", "a", "plan", "run", "plan.yaml"]).exits(2).stderr_has("who runs this");
}

#[test]
fn an_agent_sees_what_it_was_told_before_a_plan_and_not_the_plans_other_steps() {
    let model = routing::model(|_| Route::direct(), |_| Reply::text("done")).capable();
    let project = with_agents(Project::new(&model), &["a"]);
    project.run(&["--agent", "a", "run", "EARLIER"]).success();
    project.write("plan.yaml", "goal: g\nsteps: [{id: s, description: ONE, agent: a}, {id: t, description: TWO, agent: a}]");
    project.run(&["plan", "run", "plan.yaml"]).success();
    let seen =
        || ["EARLIER", "ONE", "TWO"].map(|word| model.requests().last().unwrap().contains(word));
    // Either step may have been the last.
    assert!(matches!(seen(), [true, one, two] if one != two), "{:?}", seen());
    project.write("next.yaml", "goal: g\nsteps: [{id: s, description: LATER, agent: a}]");
    project.run(&["plan", "run", "next.yaml"]).success();
    assert_eq!(seen(), [true; 3]);
    project.run(&["--agent", "a", "run", "What did you do?"]).success();
    assert_eq!(seen(), [true; 3]);
    assert!(model.requests().last().unwrap().contains("LATER"));
}

#[test]
fn a_three_hop_chain_killed_at_each_call_answers_once() {
    const ANSWER: &str = "<<default<<a<<b<<c>>>>>>>>";
    let start = |stall_at: usize| {
        let model = Model::start(move |request| match routing::message(request) {
            _ if request.index == stall_at => Reply::new().stall(),
            Some(message) => relay(message).answer(request).unwrap(),
            None => wrap(request),
        });
        let project = with_agents(Project::new(&model), &["a", "b", "c"]);
        (project.spawn(&["run", "via a b c"]), project, model)
    };
    let (running, _project, model) = start(usize::MAX);
    running.wait().success().stdout_has(ANSWER);
    let calls = model.requests().len();

    for stall_at in 0..calls {
        let (running, project, model) = start(stall_at);
        model.wait_for_requests(stall_at + 1);
        running.kill();
        assert_eq!(
            project.run(&["plan", "resume"]).success().stdout.trim(),
            ANSWER,
            "call {stall_at}"
        );
        assert_eq!(model.requests().len(), calls + 1, "only call {stall_at} is sent again");
        assert_eq!(answers(&project.events(), "default"), ["Asking a.", ANSWER]);
    }
}
