//! Kills engines, consoles and headless commands at seeded moments. `REYN_SOAK_KILLS` sets how many
//! kills each test makes.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::ALLOW_SHELL;
use crate::support::plans::output;
use crate::support::project::BINARY;
use crate::support::terminal::Console;
use crate::support::{Model, Project, Reply, Request};

const PLAN: &str = "a +shell; b a +shell; c a +shell; d b +shell; e c d +shell";
const ITEMS: &str = r#"goal: The goal
steps:
  - {id: list, run: "printf '%s\\n' a b c", idempotent: true}
  - id: work
    depends_on: [list]
    for_each: steps.list.lines
    description: '{{ item }}'
    tools: [shell]
    check: grep -q out "$OUTPUT"
  - {id: more, for_each: [d], run: 'echo $ITEM >> effects'}
  - {id: e, depends_on: [work, more], run: echo e >> effects; printf out-e}
"#;

/// What is killed: steps, or items with checks and a revision.
#[derive(Clone, Copy, PartialEq)]
enum Work {
    Steps,
    Items,
}

impl Work {
    fn write(self, project: &Project) {
        project.config(ALLOW_SHELL);
        if self == Self::Steps {
            project.plan(PLAN);
            return;
        }
        // Until it is revised, its list is shorter and it cannot complete.
        let first = ITEMS
            .replace("a b c", "b a")
            .replace("echo e >> effects; printf out-e", "'false', idempotent: true");
        project.write("plan.json", first).write("revised.yaml", ITEMS);
    }
}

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
    /// Of the present plan.
    rounds: u32,
    counts: Counts,
}

/// Each step appends its name to a file, and then answers. A reply's input tokens are the number
/// of its request, from 1, which tells the log's records apart.
fn model() -> Model {
    Model::start(|request| {
        let command = format!("echo {} >> effects", name(request));
        let reply = match request.tool_results().len() {
            0 => Reply::tool("shell", &json!({"command": command})),
            _ if request.contains("The check failed") => Reply::text("out"),
            _ if request.contains("this check is run") => Reply::text("draft"),
            _ => output(request),
        };
        reply.usage(request.index as u64 + 1, 1)
    })
}

fn name(request: &Request) -> String {
    request.text().split_once("Your step:\n").unwrap().1[..1].to_owned()
}

impl Soak {
    fn run(work: Work, mut round: impl FnMut(&mut Self, &Project, &[&str], &mut Vec<Console>)) {
        let kills = env::var("REYN_SOAK_KILLS").map_or(40, |kills| kills.parse().unwrap());
        let (undisturbed, started) = (model(), Instant::now());
        Project::new(&undisturbed).config(ALLOW_SHELL).run_plan(PLAN).0.success();
        let (random, longest) = (Rng::with_seed(7), started.elapsed() / 2);
        let mut soak = Self { random, longest, rounds: 0, counts: Counts::default() };
        while soak.counts.kills < kills {
            let model = model();
            let (project, mut consoles) = (Project::new(&model), Vec::new());
            work.write(&project);
            soak.rounds = 0;
            while let Some(command) = soak.next_command(work, &project) {
                let command: Vec<_> = command.iter().map(String::as_str).collect();
                round(&mut soak, &project, &command, &mut consoles);
            }
            drop(consoles);
            soak.check(work, &project, &model);
        }
        println!("{:?}", soak.counts);
    }

    /// The command that an operator would give next; none once the plan has completed.
    fn next_command(&mut self, work: Work, project: &Project) -> Option<Vec<String>> {
        let words = |words: &[&str]| Some(words.iter().map(|&word| word.to_owned()).collect());
        match project.plans().first() {
            None => return words(&["plan", "run", "plan.json"]),
            Some(plan) if plan["status"] == "completed" => return None,
            Some(plan)
                if work == Work::Items
                    && (plan["status"] == "failed" || self.random.u8(..4) == 0) =>
            {
                return words(&[
                    "plan",
                    "revise",
                    plan["plan_id"].as_str().unwrap(),
                    "revised.yaml",
                ]);
            }
            Some(_) => {}
        }
        let inbox = project.questions();
        let Some(question) = inbox.first() else { return words(&["plan", "resume"]) };
        let effects = fs::read_to_string(project.path("effects")).unwrap_or_default();
        let is_done =
            effects.lines().any(|line| question["step_id"] == line || question["item"] == line);
        let choice = if is_done { "done out-e" } else { "rerun" };
        words(&["inbox", "answer", question["id"].as_str().unwrap(), choice])
    }

    /// It grows, or on a machine that has slowed down every command would be killed as it starts.
    fn pause(&mut self) {
        self.rounds += 1;
        let longest = self.longest * (1 + self.rounds / 20);
        thread::sleep(longest.mul_f64(self.random.f64()));
    }

    fn check(&mut self, work: Work, project: &Project, model: &Model) {
        // A process that was killed after its last record leaves the history to the next one.
        project.run(&["plan", "resume"]).success();
        project.run(&["stop"]).success();
        let mut effects: Vec<_> = project.read("effects").lines().map(str::to_owned).collect();
        effects.sort();
        assert_eq!(effects, ["a", "b", "c", "d", "e"]);
        assert_eq!(project.answers(), ["out-e"]);
        let (calls, requests) = (project.events_of("llm_called"), model.requests());
        let expected = if work == Work::Steps { 10 } else { 9 };
        assert_eq!(calls.len(), expected);
        let checks =
            project.events_of("tool_completed").into_iter().filter(|own| own["tool"] == "check");
        assert_eq!(checks.count(), if work == Work::Steps { 0 } else { 6 });
        for call in calls {
            let from_it = &requests[call["input_tokens"].as_u64().unwrap() as usize - 1..];
            let mut places = from_it.iter().map(|sent| (name(sent), sent.messages().len()));
            let recorded = places.next().unwrap();
            assert!(places.all(|later| later != recorded), "{recorded:?} was sent again");
        }
        self.counts.unknown_outcomes += project.events_of("tool_outcome_unknown").len();
        self.counts.calls_in_flight_sent_again += requests.len() - expected;
        self.counts.plans += 1;
    }
}

fn kill_headless(work: Work) {
    Soak::run(work, |soak, project, command, _| {
        let running = project.spawn(command);
        soak.pause();
        let ended = running.kill();
        let is_unrevised = work == Work::Items && ended.stderr.contains("`false` failed");
        assert!(is_unrevised || matches!(ended.status.code(), None | Some(0 | 3)), "{ended:?}");
        soak.counts.kills += usize::from(ended.status.code().is_none());
    });
}

#[test]
fn no_kill_of_a_headless_command_repeats_or_loses_anything() {
    kill_headless(Work::Steps);
}

#[test]
fn no_kill_among_items_checks_and_revisions_repeats_or_loses_anything() {
    kill_headless(Work::Items);
}

#[test]
fn no_kill_of_an_engine_or_its_consoles_repeats_or_loses_anything() {
    Soak::run(Work::Steps, |soak, project, command, consoles| {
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
