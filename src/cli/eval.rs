//! `reyn eval routing`: how often the router agrees with a file of labelled messages.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};

use super::{Failure, Output};
use reyn_engine::router::{self, RouteError, RoutingRequest};
use reyn_engine::{Context, Unrecorded, rehearse};
use reyn_host::config;
use reyn_protocol::{AgentName, Decision, Intent, Text, Tier, text};

/// Stands in the table for an intent where the model never gave a valid answer.
const INVALID: &str = "invalid";

/// One line of the file. Other fields are left for the file's own notes.
#[derive(Debug, Deserialize)]
struct Case {
    message: Text,
    intent: Intent,
    skill: Option<Names>,
    agent: Option<Names>,
    plan: Option<PlanShape>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected a name or a list of names")]
enum Names {
    One(String),
    Many(Vec<String>),
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected true, false or a number of steps")]
enum PlanShape {
    Exists(bool),
    Steps(usize),
}

impl Names {
    fn set(&self) -> BTreeSet<&str> {
        match self {
            Self::One(name) => [name.as_str()].into(),
            Self::Many(names) => names.iter().map(String::as_str).collect(),
        }
    }
}

impl Case {
    fn has_target(&self) -> bool {
        self.skill.is_some() || self.agent.is_some() || self.plan.is_some()
    }

    fn target_is(&self, decision: &Decision) -> bool {
        let skills = decision.skills_to_run.iter().map(|run| run.skill.as_str()).collect();
        let agents = decision.messages_to_agents.iter().map(|ask| ask.to.as_ref()).collect();
        let steps = decision.plan.as_ref().map(|plan| plan.steps.len());
        self.skill.as_ref().is_none_or(|names| names.set() == skills)
            && self.agent.as_ref().is_none_or(|names| names.set() == agents)
            && self.plan.as_ref().is_none_or(|shape| match *shape {
                PlanShape::Exists(exists) => steps.is_some() == exists,
                PlanShape::Steps(count) => steps == Some(count),
            })
    }

    /// `task, skill translate`
    fn expected(&self) -> String {
        let names = |what, names: &Names| format!("{what} {}", text::list(names.set()));
        let parts = [
            Some(self.intent.name().to_owned()),
            self.skill.as_ref().map(|skills| names("skill", skills)),
            self.agent.as_ref().map(|agents| names("agent", agents)),
            self.plan.as_ref().map(|shape| match shape {
                PlanShape::Exists(true) => "a plan".to_owned(),
                PlanShape::Exists(false) => "no plan".to_owned(),
                PlanShape::Steps(count) => format!("a plan of {count} steps"),
            }),
        ];
        text::list(parts.into_iter().flatten())
    }

    /// A name that the agent cannot choose would count as a miss that no prompt can mend.
    fn check_names(&self, request: &RoutingRequest) -> Result<(), String> {
        let skills = request.available_skills.skills.iter().map(|skill| skill.name.as_str());
        let agents = request.available_agents.iter().map(|peer| peer.name.as_ref());
        let kinds: [(_, _, BTreeSet<&str>); 2] =
            [("skill", &self.skill, skills.collect()), ("agent", &self.agent, agents.collect())];
        for (what, names, known) in kinds {
            if let Some(name) = names.iter().flat_map(Names::set).find(|name| !known.contains(name))
            {
                let (agent, known) = (&request.profile.name, text::list(&known));
                return Err(format!("agent {agent} has no {what} {name:?}; it has: {known}"));
            }
        }
        Ok(())
    }
}

#[derive(Debug, Serialize)]
struct Miss {
    line: usize,
    message: Text,
    expected: String,
    got: String,
}

#[derive(Debug, Default, Serialize)]
struct Report {
    total: usize,
    /// Cases with the right intent.
    correct: usize,
    accuracy: f64,
    /// Cases that expect a skill, an agent or a plan.
    targets_total: usize,
    targets_correct: usize,
    /// Expected intent, then the router's, then the number of cases.
    confusion: BTreeMap<&'static str, BTreeMap<&'static str, usize>>,
    misses: Vec<Miss>,
}

impl Report {
    fn add(&mut self, line: usize, case: &Case, outcome: Result<Decision, String>) {
        let intent = outcome.as_ref().map_or(INVALID, |decision| decision.intent.name());
        let right_intent = intent == case.intent.name();
        let right_target = outcome.as_ref().is_ok_and(|decision| case.target_is(decision));
        self.total += 1;
        self.correct += usize::from(right_intent);
        self.accuracy = self.correct as f64 / self.total as f64;
        self.targets_total += usize::from(case.has_target());
        self.targets_correct += usize::from(case.has_target() && right_target);
        *self.confusion.entry(case.intent.name()).or_default().entry(intent).or_default() += 1;
        if right_intent && right_target {
            return;
        }
        let got = match outcome {
            Ok(decision) if case.has_target() => decision.summary(),
            Ok(decision) => format!("{intent} ({:.2})", decision.confidence),
            Err(reason) => reason,
        };
        let message = case.message.clone();
        self.misses.push(Miss { line, message, expected: case.expected(), got });
    }

    fn render(&self) -> String {
        let mut out = String::new();
        for Miss { line, message, expected, got } in &self.misses {
            let message = text::one_line(message, 60);
            let _ = writeln!(out, "line {line}: \"{message}\": expected {expected}; got {got}");
        }
        if !self.misses.is_empty() {
            out.push('\n');
        }
        out += &self.table();
        let _ = write!(out, "\nintent accuracy: {}", score(self.correct, self.total));
        if self.targets_total > 0 {
            let targets = score(self.targets_correct, self.targets_total);
            let _ = write!(out, "\nskill, agent and plan accuracy: {targets}");
        }
        out
    }

    fn table(&self) -> String {
        let intents = Intent::ALL.map(Intent::name);
        let any_invalid = self.confusion.values().any(|row| row.contains_key(INVALID));
        let columns = || intents.into_iter().chain(any_invalid.then_some(INVALID));
        let mut table = format!("{:<16}", "expected \\ got");
        table.extend(columns().map(|column| format!("  {column}")));
        for (expected, row) in intents.iter().filter_map(|&name| self.confusion.get_key_value(name))
        {
            let _ = write!(table, "\n{expected:<16}");
            for column in columns() {
                let count = row.get(column).copied().unwrap_or_default();
                let _ = write!(table, "  {count:>width$}", width = column.len());
            }
        }
        table + "\n"
    }
}

fn score(correct: usize, total: usize) -> String {
    format!("{:.1}% ({correct}/{total})", 100.0 * correct as f64 / total as f64)
}

/// Routes each case as the first message of a conversation, and acts on nothing.
pub async fn routing(
    context: &Arc<Context>,
    agent: &AgentName,
    file: &Path,
    output: Output,
) -> Result<(), Failure> {
    let source = config::read_given(file)?;
    context.tools.ready("").await;
    let request = context.routing_request(agent, "".into()).await?;
    let available_tools = context.usable_tools(Tier::Small).collect();
    let mut request = RoutingRequest { available_tools, ..request };
    let cases = read_cases(file, &source, &request)?;

    let (caller, settings) = (&mut Unrecorded(context), &context.config.settings);
    let progress =
        ProgressBar::new(cases.len() as u64).with_finish(indicatif::ProgressFinish::AndClear);
    let mut report = Report::default();
    for (line, case) in &cases {
        request.user_message = case.message.clone();
        let routed = if !case.has_target() {
            router::classify(caller, &request, settings).await.map(|(label, _)| label)
        } else if context.models.tier(None).await == Tier::Small {
            router::route(caller, &request, settings).await
        } else {
            let rehearsal = rehearse(context, agent.clone(), case.message.clone()).await;
            rehearsal.map(|done| done.decision).map_err(RouteError::Invalid)
        };
        let outcome = match routed {
            Ok(decision) => Ok(decision),
            Err(RouteError::Invalid(reason)) => Err(reason),
            Err(RouteError::Call(error)) => {
                return Err(Failure::Failed(format!("{}:{line}: {error}", file.display())));
            }
        };
        report.add(*line, case, outcome);
        progress.inc(1);
    }
    drop(progress);
    Ok(output.item(&report, &report.render())?)
}

/// Every case with its line number. All are checked before the first costs a model call.
fn read_cases(
    file: &Path,
    source: &str,
    request: &RoutingRequest,
) -> Result<Vec<(usize, Case)>, Failure> {
    const SHAPE: &str = r#"each line is like {"message": "hello", "intent": "chitchat"}"#;
    let read = |json| {
        let case: Case = serde_json::from_str(json).map_err(|error| {
            // Its position counts from the start of this one line.
            let error = error.to_string().replace(" at line 1 column", " at column");
            format!("{error}; {SHAPE}")
        })?;
        if case.message.trim().is_empty() {
            return Err("the message is empty".to_owned());
        }
        case.check_names(request).map(|()| case)
    };
    let lines = (1..).zip(source.lines()).filter(|(_, json)| !json.trim().is_empty());
    let cases = lines
        .map(|(line, json)| match read(json) {
            Ok(case) => Ok((line, case)),
            Err(reason) => Err(Failure::Usage(format!("{}:{line}: {reason}", file.display()))),
        })
        .collect::<Result<Vec<_>, _>>()?;
    if cases.is_empty() {
        return Err(Failure::Usage(format!("{} holds no cases; {SHAPE}", file.display())));
    }
    Ok(cases)
}
