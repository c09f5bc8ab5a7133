//! Kills the binary at seeded moments. `REYN_SOAK_KILLS` sets how many.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::json;

use crate::support::plans::{output, step};
use crate::support::{Model, Project, Reply};

const PLAN: &str = "a +shell; b a +shell; c a +shell; d b +shell; e c d +shell";
const SETTINGS: &str = "permissions: {shell: allow}";

#[derive(Debug, Default)]
struct Counts {
    kills: usize,
    plans: usize,
    unknown_outcomes: usize,
    calls_in_flight_sent_again: usize,
}

/// Each step appends its name to a file, and then answers.
fn model() -> Model {
    Model::start(|request| match request.tool_results().len() {
        0 => {
            Reply::tool("shell", &json!({"command": format!("echo {} >> effects", step(request))}))
        }
        _ => output(request),
    })
}

/// The command that an operator would give next; none once the plan has completed.
fn next_command(project: &Project, counts: &mut Counts) -> Option<Vec<String>> {
    let words = |words: &[&str]| Some(words.iter().map(|&word| word.to_owned()).collect());
    match project.plans().first() {
        None => return words(&["plan", "run", "plan.json"]),
        Some(plan) if plan["status"] == "completed" => return None,
        Some(_) => {}
    }
    let inbox = project.run(&["inbox", "--json"]).success().json();
    let Some(question) = inbox.first() else { return words(&["plan", "resume"]) };
    counts.unknown_outcomes += 1;
    let effects = fs::read_to_string(project.path("effects")).unwrap_or_default();
    let choice =
        if effects.lines().any(|line| question["step_id"] == line) { "done" } else { "rerun" };
    words(&["inbox", "answer", question["id"].as_str().unwrap(), choice])
}

fn one_plan(random: &mut fastrand::Rng, longest: Duration, counts: &mut Counts) {
    let model = model();
    let project = Project::new(&model);
    project.config(SETTINGS).plan(PLAN);
    while let Some(command) = next_command(&project, counts) {
        let mut recorded = BTreeMap::<String, usize>::new();
        for event in project.events_of("llm_called") {
            *recorded.entry(event["step_id"].as_str().unwrap().to_owned()).or_default() += 1;
        }
        let earlier = model.requests().len();
        let running = project.spawn(&command.iter().map(String::as_str).collect::<Vec<_>>());
        thread::sleep(longest.mul_f64(random.f64()));
        let ended = running.kill();
        assert!(matches!(ended.status.code(), None | Some(0 | 3)), "{ended:?}");
        counts.kills += usize::from(ended.status.code().is_none());
        for request in &model.requests()[earlier..] {
            let done = recorded.get(step(request)).copied().unwrap_or(0);
            assert!(
                request.tool_results().len() >= done,
                "a recorded call of {} was repeated",
                step(request)
            );
        }
    }
    // A process that was killed after its last record leaves the history to the next one.
    project.run(&["plan", "resume"]).success();
    let mut effects: Vec<_> = project.read("effects").lines().map(str::to_owned).collect();
    effects.sort();
    assert_eq!(effects, ["a", "b", "c", "d", "e"]);
    assert_eq!(project.answers(), ["out-e"]);
    assert_eq!(project.events_of("llm_called").len(), 10);
    counts.calls_in_flight_sent_again += model.requests().len() - 10;
    counts.plans += 1;
}

#[test]
fn no_kill_repeats_a_recorded_call_or_an_effect_or_loses_or_doubles_an_answer() {
    let kills = env::var("REYN_SOAK_KILLS").map_or(40, |kills| kills.parse().unwrap());
    let model = model();
    let started = Instant::now();
    Project::new(&model).config(SETTINGS).run_plan(PLAN).0.success();
    let longest = started.elapsed() / 2;

    let (mut random, mut counts) = (fastrand::Rng::with_seed(7), Counts::default());
    while counts.kills < kills {
        one_plan(&mut random, longest, &mut counts);
    }
    println!("{counts:?}");
}
