//! Plan files whose steps are named by a word, and a model that answers them by that word.

use serde_json::{Value, json};

use super::{Model, Project, Reply, Request, Run, Running, wait_for};

/// `a`, then `b` after it, then `c` after that.
pub const CHAIN: &str = "a; b a; c b";

/// The description of the step that a request is for.
pub fn step(request: &Request) -> &str {
    request.user().rsplit_once("Your step:\n").unwrap_or_default().1
}

/// `out-a`, for the step `a`.
pub fn output(request: &Request) -> Reply {
    Reply::text(format!("out-{}", step(request)))
}

/// Answers each step, except that the first request of `stalled` never ends.
pub fn stalling_once(stalled: &'static str) -> Model {
    let once = std::sync::Once::new();
    Model::start(move |request| {
        let mut reply = output(request);
        if step(request) == stalled {
            once.call_once(|| reply = Reply::text("partial words").stall());
        }
        reply
    })
}

impl Model {
    /// The step of each request so far, in order.
    pub fn steps(&self) -> Vec<String> {
        self.requests().iter().map(|request| step(request).to_owned()).collect()
    }

    pub fn wait_for_step(&self, wanted: &str) -> Request {
        self.wait_for(|request| step(request) == wanted)
    }
}

impl Project {
    /// Writes `plan.json`. Each step is its id, then the ids it depends on, and `+tool` for a tool.
    pub fn plan(&self, steps: &str) -> &Self {
        let step = |words: &str| {
            let mut words = words.split_whitespace();
            let id = words.next().unwrap();
            let (tools, depends_on): (Vec<_>, Vec<_>) =
                words.partition(|word| word.starts_with('+'));
            let tools: Vec<_> = tools.iter().map(|tool| &tool[1..]).collect();
            json!({"id": id, "description": id, "depends_on": depends_on, "tools": tools})
        };
        let steps: Vec<_> = steps.split(';').map(step).collect();
        self.write("plan.json", json!({"goal": "The goal", "steps": steps}).to_string())
    }

    /// Starts a plan, and gives its id too.
    pub fn start_plan(&self, steps: &str) -> (Running, String) {
        let mut running = self.plan(steps).spawn(&["plan", "run", "plan.json", "--json"]);
        let id = running.wait_for_event("plan_started")["plan_id"].as_str().unwrap().to_owned();
        (running, id)
    }

    pub fn run_plan(&self, steps: &str) -> (Run, String) {
        let (running, id) = self.start_plan(steps);
        (running.wait(), id)
    }

    /// Writes `plan.yaml` with these steps, and lets commands run unasked.
    pub fn steps(&self, yaml: &str) -> &Self {
        self.config("permissions: {shell: allow}\nrunners: {local: {slots: 2}}");
        self.write("plan.yaml", format!("goal: The goal\n{yaml}"))
    }

    /// Runs `plan.yaml`.
    pub fn run_steps(&self, flags: &[&str]) -> Run {
        self.run(&[&["plan", "run", "plan.yaml"], flags].concat())
    }

    /// `reyn plan VERB ID …`, on the newest plan.
    pub fn on_plan(&self, verb: &str, rest: &[&str]) -> Run {
        let id = self.plans().pop().unwrap()["plan_id"].as_str().unwrap().to_owned();
        self.run(&[&["plan", verb, &id], rest].concat())
    }

    /// Answers the one open question, which must be of this type.
    pub fn answer_only(&self, kind: &str, choice: &str) -> Run {
        let open = self.run(&["inbox", "--json"]).json();
        assert!(
            open.len() == 1 && open[0].to_string().contains(&format!("\"type\":\"{kind}\"")),
            "{open:?}"
        );
        self.run(&["inbox", "answer", open[0]["id"].as_str().unwrap(), choice])
    }

    /// The lines of a file, sorted, on one line.
    pub fn sorted(&self, path: &str) -> String {
        let mut lines: Vec<_> = self.read(path).lines().map(str::to_owned).collect();
        lines.sort();
        lines.join(" ")
    }

    pub fn plans(&self) -> Vec<Value> {
        self.run(&["plan", "list", "--all", "--json"]).success().json()
    }

    pub fn events_of(&self, kind: &str) -> Vec<Value> {
        self.run(&["events", "--json", "--filter", kind]).success().json()
    }

    /// The agent's messages in `history.jsonl`, once no process owns the project.
    #[track_caller]
    pub fn answers(&self) -> Vec<String> {
        assert!(self.owner().is_none(), "the file trails a running owner: use wait_for_answers");
        self.answers_so_far()
    }

    /// The same, once there are at least `count`.
    #[track_caller]
    pub fn wait_for_answers(&self, count: usize) -> Vec<String> {
        let enough = || Some(self.answers_so_far()).filter(|answers| answers.len() >= count);
        wait_for(&format!("{count} answers"), enough)
    }

    fn answers_so_far(&self) -> Vec<String> {
        let history = self.read(".reyn/agents/default/history.jsonl");
        let whole = history.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let entries = whole.map(|line| serde_json::from_str::<Value>(line).unwrap());
        entries
            .filter(|entry| entry["role"] == "agent")
            .map(|entry| entry["text"].as_str().unwrap().to_owned())
            .collect()
    }
}

pub fn folder(plan: &str) -> String {
    format!(".reyn/agents/default/state/plans/{plan}")
}
