//! Scripts the router's calls, so that no other test has to know their format.
//!
//! ```ignore
//! let model = routing::model(
//!     |message| match message {
//!         "compare" => Route::chain("Compare", &["Describe A", "Recommend one"]),
//!         _ => Route::chitchat(),
//!     },
//!     |_step_or_reply| Reply::text("done"),
//! );
//! ```

use serde_json::{Value, json};

use super::{Model, Reply, Request};

/// The schema names of the router's calls, in the order in which it makes them.
pub const CLASSIFY: &str = "classify";
pub const REMEMBER: &str = "remember";
pub const MATCH: &str = "match";
pub const DELEGATE: &str = "delegate";
pub const OUTLINE: &str = "plan_outline";
pub const WIRING: &str = "plan_wiring";

/// A server that routes each message, from the user or a peer, as `route` says, and leaves steps,
/// replies and summaries to `rest`.
pub fn model(
    route: impl Fn(&str) -> Route + Send + Sync + 'static,
    rest: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Model {
    // The wiring call does not repeat the message; it follows the outline that listed its steps.
    let outlined = std::sync::Mutex::new(Vec::<Route>::new());
    Model::start(move |request| {
        let mut outlined = outlined.lock().unwrap();
        let route = match request.schema() {
            Some(WIRING) => {
                outlined.iter().rev().find(|route| route.is_listed_in(request)).cloned()
            }
            _ => message(request).map(&route),
        };
        if request.schema() == Some(OUTLINE) {
            outlined.extend(route.clone());
        }
        route.and_then(|route| route.answer(request)).unwrap_or_else(|| rest(request))
    })
}

pub fn is_routing(request: &Request) -> bool {
    request
        .schema()
        .is_some_and(|name| [CLASSIFY, REMEMBER, MATCH, DELEGATE, OUTLINE, WIRING].contains(&name))
}

/// True for one call of each plan that the planner writes.
pub fn is_planning(request: &Request) -> bool {
    request.schema() == Some(OUTLINE)
}

/// What the router asks, without its instructions, examples and corrections.
pub fn question(request: &Request) -> &str {
    let mut asked = request.contents("user").into_iter();
    asked.rfind(|text| !text.starts_with("That is invalid")).unwrap_or_default()
}

/// The message that is being routed.
pub fn message(request: &Request) -> Option<&str> {
    let title = match request.schema()? {
        CLASSIFY | REMEMBER => "Message: ",
        MATCH | DELEGATE | OUTLINE => "Request: ",
        _ => return None,
    };
    let question = question(request);
    let after_context = || Some(question.split_once(&format!("\n{title}"))?.1);
    question.strip_prefix(title).or_else(after_context)
}

/// A planned step. Its id is `step_N`, counted from 1.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Step {
    description: String,
    depends_on: Vec<String>,
    uses: Vec<String>,
}

impl Step {
    pub fn new(description: &str) -> Self {
        Self { description: description.into(), ..Self::default() }
    }

    pub fn after(self, steps: &[usize]) -> Self {
        Self { depends_on: steps.iter().map(|number| format!("step_{number}")).collect(), ..self }
    }

    /// Tools, or one skill, or one agent.
    pub fn using(self, names: &[&str]) -> Self {
        Self { uses: owned(names), ..self }
    }
}

/// What the model says about one message, in every call that the router makes for it.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Route {
    intent: String,
    confidence: f64,
    uses: Vec<String>,
    follow_up: bool,
    parts: Vec<Value>,
    reply_text: String,
    goal: String,
    steps: Vec<Step>,
    save: Vec<Value>,
    forget: Vec<String>,
}

impl Route {
    /// Ends in a direct reply.
    pub fn intent(intent: &str) -> Self {
        Self { intent: intent.into(), confidence: 0.9, uses: owned(&["reply"]), ..Self::default() }
    }

    pub fn chitchat() -> Self {
        Self::intent("chitchat")
    }

    /// A task that gets a direct reply, which may use tools.
    pub fn direct() -> Self {
        Self::intent("task")
    }

    pub fn research() -> Self {
        Self::intent("fresh_lookup").using(&["web_research"])
    }

    /// The skill's input is the message.
    pub fn skill(name: &str) -> Self {
        Self::direct().using(&[name])
    }

    /// Pairs of agent and request.
    pub fn agents(requests: &[(&str, &str)]) -> Self {
        let uses = requests.iter().map(|&(to, _)| to.into()).collect();
        let part = |(to, request): &(&str, &str)| json!({"request": request, "to": to});
        Self { uses, parts: requests.iter().map(part).collect(), ..Self::direct() }
    }

    /// Takes at least two steps.
    pub fn plan(goal: &str, steps: impl IntoIterator<Item = Step>) -> Self {
        let steps = steps.into_iter().collect();
        Self { goal: goal.into(), steps, ..Self::direct().using(&["plan"]) }
    }

    /// A plan in which each step depends on the one before.
    pub fn chain(goal: &str, descriptions: &[&str]) -> Self {
        let step = |(before, description): (usize, &&str)| match before {
            0 => Step::new(description),
            _ => Step::new(description).after(&[before]),
        };
        Self::plan(goal, descriptions.iter().enumerate().map(step))
    }

    /// This plan replaces the last one.
    pub fn revising(self) -> Self {
        self.using(&["revise_plan"])
    }

    /// What match picks, valid or not.
    pub fn using(self, options: &[&str]) -> Self {
        Self { uses: owned(options), ..self }
    }

    pub fn confidence(self, confidence: f64) -> Self {
        Self { confidence, ..self }
    }

    pub fn follow_up(self) -> Self {
        Self { follow_up: true, ..self }
    }

    /// The `reply_text` of a delegation.
    pub fn saying(self, reply_text: &str) -> Self {
        Self { reply_text: reply_text.into(), ..self }
    }

    /// Writes or updates a memory of type `user` in the shared layer.
    pub fn remember(self, name: &str, fact: &str) -> Self {
        self.remember_in("shared", "user", name, fact)
    }

    pub fn remember_in(mut self, layer: &str, kind: &str, name: &str, fact: &str) -> Self {
        self.save.push(json!({"fact": fact, "name": name, "type": kind, "layer": layer}));
        self
    }

    pub fn forget(mut self, name: &str) -> Self {
        self.forget.push(name.into());
        self
    }

    /// The reply to one of the router's calls; `None` for any other request.
    pub fn answer(&self, request: &Request) -> Option<Reply> {
        let answer = match request.schema()? {
            CLASSIFY => {
                let memory = match (self.forget.is_empty(), self.save.is_empty()) {
                    (false, _) => "forget",
                    (true, false) => "save",
                    (true, true) => "none",
                };
                json!({"user": "asks", "intent": self.intent, "confidence": self.confidence, "memory": memory})
            }
            REMEMBER => json!({"forget": self.forget, "save": self.save}),
            MATCH => json!({"use": self.uses, "follow_up": self.follow_up}),
            DELEGATE => json!({"parts": self.parts, "reply_text": self.reply_text}),
            OUTLINE => {
                let steps: Vec<_> = self.steps.iter().map(|step| &step.description).collect();
                json!({"goal": self.goal, "step_count": steps.len(), "steps": steps})
            }
            WIRING => (self.steps.iter().zip(1..))
                .map(|(step, number)| {
                    let wires = json!({"depends_on": step.depends_on, "use": step.uses});
                    (format!("step_{number}"), wires)
                })
                .collect(),
            _ => return None,
        };
        Some(Reply::json(&answer))
    }

    fn is_listed_in(&self, request: &Request) -> bool {
        let mut first_words = self.steps.iter().map(|step| step.description.lines().next());
        first_words.all(|words| question(request).contains(words.unwrap_or_default()))
    }
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}
