//! What a model may choose from: listed in the prompt, spelled out in the schema, and checked.

use std::fmt::{self, Write};
use std::mem::discriminant;

use serde_json::Value;

use super::{RoutingRequest, schema};
use crate::agents::Profile;
use crate::ranking::Ranking;
use crate::skills::Skill;
use reyn_protocol::{AgentName, text};

/// A model with no more context than this is taken to be small, and gets a shorter menu.
const SMALL_CONTEXT: usize = 8192;
const ABOUT_CHARS: usize = 200;
const EXAMPLE_CHARS: usize = 80;

#[derive(Debug, Clone, PartialEq)]
pub enum RouteTarget {
    Skill(String),
    Agent(AgentName),
    Tool(String),
    Way(RouterAction),
}

/// What the router can do with neither a skill nor a peer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RouterAction {
    Plan,
    RevisePlan,
    WebResearch,
    Reply,
}

impl RouteTarget {
    fn name(&self) -> &str {
        match self {
            Self::Skill(name) | Self::Tool(name) => name,
            Self::Agent(name) => name.as_ref(),
            Self::Way(RouterAction::Plan) => "plan",
            Self::Way(RouterAction::RevisePlan) => "revise_plan",
            Self::Way(RouterAction::WebResearch) => "web_research",
            Self::Way(RouterAction::Reply) => "reply",
        }
    }

    fn kind(&self) -> Option<&'static str> {
        match self {
            Self::Skill(_) => Some("skill"),
            Self::Agent(_) => Some("agent"),
            Self::Tool(_) => Some("tool"),
            Self::Way(_) => None,
        }
    }
}

struct Item {
    target: RouteTarget,
    about: String,
}

/// Items of one kind follow each other.
pub struct RouteMenu {
    items: Vec<Item>,
    /// How many items of one kind may be picked together.
    most: fn(&RouteTarget) -> usize,
}

impl RouteMenu {
    pub fn new(most: fn(&RouteTarget) -> usize) -> Self {
        Self { items: Vec::new(), most }
    }

    /// How many skills, and how many agents, are shown however many there are.
    pub fn room(request: &RoutingRequest) -> usize {
        if request.context <= SMALL_CONTEXT { 8 } else { 24 }
    }

    pub fn add(&mut self, target: RouteTarget, about: String) {
        self.items.push(Item { target, about });
    }

    pub fn add_skill(&mut self, skill: &Skill, query: &str) {
        let mut about = text::one_line(&skill.description, ABOUT_CHARS);
        for (title, examples, shown) in
            [("For", &skill.positive, 2), ("Not for", &skill.negative, 1)]
        {
            for example in most_relevant(examples, query, shown, String::clone) {
                let _ = write!(about, " {title}: \"{}\"", text::one_line(example, EXAMPLE_CHARS));
            }
        }
        self.add(RouteTarget::Skill(skill.name.clone()), about);
    }

    pub fn peers<'a>(request: &'a RoutingRequest, query: &str) -> Vec<&'a Profile> {
        most_relevant(&request.available_agents, query, Self::room(request), |peer| {
            format!("{} {}", peer.name, peer.role)
        })
    }

    pub fn add_agents(&mut self, request: &RoutingRequest, query: &str) {
        for peer in Self::peers(request, query) {
            self.add(
                RouteTarget::Agent(peer.name.clone()),
                text::one_line(&peer.role, ABOUT_CHARS),
            );
        }
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// A list of labels, all of one kind.
    pub fn schema(&self, least: usize) -> Value {
        let kinds = self.items.chunk_by(|a, b| discriminant(&a.target) == discriminant(&b.target));
        let lists = kinds.map(|items| {
            let labels = schema::one_of(items.iter().map(|item| self.label(&item.target)));
            schema::list(&labels, least, (self.most)(&items[0].target).min(items.len()))
        });
        schema::any_of(&lists.collect::<Vec<_>>())
    }

    /// What `labels` stand for, or why they are no valid choice.
    pub fn pick(&self, labels: &[String]) -> Result<Vec<RouteTarget>, String> {
        let targets = || self.items.iter().map(|item| &item.target);
        let find = |label: &String| {
            targets().find(|target| self.label(target) == *label).cloned().ok_or_else(|| {
                let known = text::list(targets().map(|target| self.label(target)));
                format!("{label:?} is not an option; the options are: {known}")
            })
        };
        let picked = distinct(labels).into_iter().map(find).collect::<Result<Vec<_>, _>>()?;
        let Some(first) = picked.first() else { return Ok(picked) };
        if let Some(other) = picked.iter().find(|other| other.kind() != first.kind()) {
            let (first, other) = (self.title(first), self.title(other));
            return Err(format!("{first} and {other} cannot be chosen together; keep one kind"));
        }
        let most = (self.most)(first);
        if picked.len() > most {
            return Err(format!("choose at most {most} of {}", text::list(labels)));
        }
        Ok(picked)
    }

    /// The bare name, which a small model picks most surely, unless two items share it.
    fn label(&self, target: &RouteTarget) -> String {
        let name = target.name();
        let is_shared = self.items.iter().filter(|item| item.target.name() == name).count() > 1;
        match target.kind() {
            Some(kind) if is_shared => format!("{kind}:{name}"),
            _ => name.to_owned(),
        }
    }

    fn title(&self, target: &RouteTarget) -> String {
        let label = self.label(target);
        target.kind().map_or_else(|| label.clone(), |kind| format!("{label} ({kind})"))
    }
}

impl fmt::Display for RouteMenu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Options:")?;
        self.items
            .iter()
            .try_for_each(|item| writeln!(f, "- {}: {}", self.title(&item.target), item.about))
    }
}

/// The `limit` items that bear most on `query`, in their own order.
pub fn most_relevant<'a, T>(
    items: &'a [T],
    query: &str,
    limit: usize,
    words: impl Fn(&T) -> String,
) -> Vec<&'a T> {
    if items.len() <= limit {
        return items.iter().collect();
    }
    let positions: Vec<usize> = (0..items.len()).collect();
    let mut best = Ranking::new(items.iter().map(words)).best(query, &positions, limit);
    best.sort_unstable();
    best.into_iter().map(|&at| &items[at]).collect()
}

/// The first of each, in order.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    items.into_iter().fold(Vec::new(), |mut kept, item| {
        if !kept.contains(&item) {
            kept.push(item);
        }
        kept
    })
}
