//! Kills engines, consoles and headless commands at seeded moments. `REYN_SOAK_KILLS` sets how many
//! kills each test makes.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::ALLOW_SHELL;
use crate::support::plans::{output, step};
use crate::support::project::BINARY;
use crate::support::terminal::Console;
use crate::support::{Model, Project, Reply};

const PLAN: &str = "a +shell; b a +shell; c a +shell; d b +shell; e c d +shell";

#[derive(Debug, Default)]
struct Counts {
    /// Of the process that owned the project.
    kills: usize,
    console_kills: usize,
    plans: usize,
    unknown_outcomes: usize,
    calls_in_flight_sent_again: usize,
}

struct Soak {
    random: Rng,
    /// Half of what the plan takes undisturbed.
    longest: Duration,
    counts: Counts,
}

/// Each step appends its name to a file, and then answers. A reply's input tokens are the number
/// of its request, which tells the log's records apart.
fn model() -> Model {
    Model::start(|request| {
        let command = format!("echo {} >> effects", step(request));
        let reply = match request.tool_results().len() {
            0 => Reply::tool("shell", &json!({"command": command})),
            _ => output(request),
        };
        reply.usage(request.index as u64, 1)
    })
}

impl Soak {
    fn run(mut round: impl FnMut(&mut Self, &Project, &[&str], &mut Vec<Console>)) {
        let kills = env::var("REYN_SOAK_KILLS").map_or(40, |kills| kills.parse().unwrap());
        let (undisturbed, started) = (model(), Instant::now());
        Project::new(&undisturbed).config(ALLOW_SHELL).run_plan(PLAN).0.success();
        let (random, longest) = (Rng::with_seed(7), started.elapsed() / 2);
        let mut soak = Self { random, longest, counts: Counts::default() };
        while soak.counts.kills < kills {
            let model = model();
            let (project, mut consoles) = (Project::new(&model), Vec::new());
            project.config(ALLOW_SHELL).plan(PLAN);
            while let Some(command) = Self::next_command(&project) {
                let command: Vec<_> = command.iter().map(String::as_str).collect();
                round(&mut soak, &project, &command, &mut consoles);
            }
            drop(consoles);
            soak.check(&project, &model);
        }
        println!("{:?}", soak.counts);
    }

    /// The command that an operator would give next; none once the plan has completed.
    fn next_command(project: &Project) -> Option<Vec<String>> {
        let words = |words: &[&str]| Some(words.iter().map(|&word| word.to_owned()).collect());
        match project.plans().first() {
            None => return words(&["plan", "run", "plan.json"]),
            Some(plan) if plan["status"] == "completed" => return None,
            Some(_) => {}
        }
        let inbox = project.questions();
        let Some(question) = inbox.first() else { return words(&["plan", "resume"]) };
        let effects = fs::read_to_string(project.path("effects")).unwrap_or_default();
        let choice =
            if effects.lines().any(|line| question["step_id"] == line) { "done" } else { "rerun" };
        words(&["inbox", "answer", question["id"].as_str().unwrap(), choice])
    }

    fn pause(&mut self) {
        thread::sleep(self.longest.mul_f64(self.random.f64()));
    }

    fn check(&mut self, project: &Project, model: &Model) {
        // A process that was killed after its last record leaves the history to the next one.
        project.run(&["plan", "resume"]).success();
        project.run(&["stop"]).success();
        let mut effects: Vec<_> = project.read("effects").lines().map(str::to_owned).collect();
        effects.sort();
        assert_eq!(effects, ["a", "b", "c", "d", "e"]);
        assert_eq!(project.answers(), ["out-e"]);
        let (calls, requests) = (project.events_of("llm_called"), model.requests());
        assert_eq!(calls.len(), 10);
        for call in calls {
            let from_it = &requests[call["input_tokens"].as_u64().unwrap() as usize..];
            let mut places = from_it.iter().map(|sent| (step(sent), sent.tool_results().len()));
            let recorded = places.next().unwrap();
            assert!(places.all(|later| later != recorded), "{recorded:?} was sent again");
        }
        self.counts.unknown_outcomes += project.events_of("tool_outcome_unknown").len();
        self.counts.calls_in_flight_sent_again += requests.len() - 10;
        self.counts.plans += 1;
    }
}

#[test]
fn no_kill_of_a_headless_command_repeats_or_loses_anything() {
    Soak::run(|soak, project, command, _| {
        let running = project.spawn(command);
        soak.pause();
        let ended = running.kill();
        assert!(matches!(ended.status.code(), None | Some(0 | 3)), "{ended:?}");
        soak.counts.kills += usize::from(ended.status.code().is_none());
    });
}

#[test]
fn no_kill_of_an_engine_or_its_consoles_repeats_or_loses_anything() {
    Soak::run(|soak, project, command, consoles| {
        consoles.resize_with(2, || project.in_terminal(&[BINARY], 100, 30));
        let running = project.spawn(&[command, &["--detach"]].concat());
        soak.pause();
        if soak.random.bool() {
            soak.counts.console_kills += consoles.drain(..soak.random.usize(1..=2)).count();
        }
        if let Some(engine) = project.owner().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
            soak.counts.kills += usize::from(kill_process(engine, Signal::KILL).is_ok());
        }
        let ended = running.wait();
        let is_cut_short =
            ["before it answered", "SIGKILL"].iter().any(|said| ended.stderr.contains(said));
        assert!(ended.status.success() || is_cut_short, "{ended:?}");
    });
}
