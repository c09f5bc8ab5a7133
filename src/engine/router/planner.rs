//! Writes a plan in two calls: its steps in words, and then how they are wired.
//!
//! Once the steps are known, each can have a schema of its own that lists only the steps before
//! it. A dependency on a later or missing step then cannot be written.

use std::collections::HashMap;
use std::fmt::Write;

use serde::Deserialize;
use serde_json::{Value, json};

use super::menu::{self, RouteMenu, RouteTarget};
use super::prompt::Prompt;
use super::{ModelCaller, Routed, Router, RoutingRequest, schema};
use reyn_core::plan::Graph;
use reyn_protocol::{PlanSpec, Purpose, StepId, StepSpec, text};

const OUTLINE: Prompt = Prompt {
    name: "plan_outline",
    purpose: Purpose::Plan,
    file: include_str!("../assets/prompts/plan-outline.md"),
};
const WIRING: Prompt = Prompt {
    name: "plan_wiring",
    purpose: Purpose::Plan,
    file: include_str!("../assets/prompts/plan-wiring.md"),
};
const MIN_STEPS: usize = 2;
const MESSAGE_BYTES: usize = 6000;
const GOAL_CHARS: usize = 500;
const STEP_CHARS: usize = 500;
const OPTION_CHARS: usize = 70;
/// Strict schemas may hold 1,000 enum values in all, and each step repeats the menu.
const TOOLS: usize = 24;

#[derive(Deserialize)]
struct Outline {
    goal: String,
    steps: Vec<String>,
}

#[derive(Deserialize)]
struct Wires {
    #[serde(default)]
    depends_on: Vec<StepId>,
    #[serde(default, rename = "use")]
    labels: Vec<String>,
}

impl<C: ModelCaller> Router<'_, C> {
    /// A valid plan for the message, which may be a request to change `revised`.
    pub(super) async fn plan(&mut self, revised: Option<&PlanSpec>) -> Routed<PlanSpec, C> {
        let Outline { goal, steps } = self.outline(revised).await?;
        let step =
            |(at, words): (usize, &String)| StepSpec::new(StepId::numbered(at + 1), words.trim());
        let steps = steps.iter().enumerate().map(step).collect();
        self.wire(&PlanSpec { goal: goal.trim().into(), steps, ..PlanSpec::default() }).await
    }

    async fn outline(&mut self, revised: Option<&PlanSpec>) -> Routed<Outline, C> {
        let most = self.settings.plan.max_steps.max(MIN_STEPS);
        let before = match revised {
            Some(plan) => format!("Plan to revise:\n{}", listing(plan, most)),
            None => self.request.earlier(),
        };
        let message = self.request.message(MESSAGE_BYTES);
        let question =
            format!("{before}{}At most {most} steps.\nRequest: {message}", self.language());
        let schema = schema::object([
            ("goal", schema::string()),
            ("step_count", json!({"type": "integer"})),
            ("steps", schema::list(&schema::string(), MIN_STEPS, most)),
        ]);
        let check = |outline: Outline| {
            let count = outline.steps.len();
            if !(MIN_STEPS..=most).contains(&count) {
                return Err(format!("a plan has {MIN_STEPS} to {most} steps, not {count}"));
            }
            if outline.steps.iter().chain([&outline.goal]).any(|words| words.trim().is_empty()) {
                return Err("the goal and every step need a description".to_owned());
            }
            Ok(outline)
        };
        self.ask(&OUTLINE, &question, schema, check).await
    }

    async fn wire(&mut self, outline: &PlanSpec) -> Routed<PlanSpec, C> {
        let steps = listing(outline, outline.steps.len());
        let menu = step_menu(self.request, &steps);
        let schema = wiring_schema(&outline.steps, &menu);
        let check = |wiring| wired(outline, wiring, &menu);
        self.ask(&WIRING, &format!("{menu}{steps}"), schema, check).await
    }
}

fn listing(plan: &PlanSpec, steps: usize) -> String {
    let mut listing = format!("Goal: {}\n", text::one_line(&plan.goal, GOAL_CHARS));
    for step in plan.steps.iter().take(steps) {
        let _ = writeln!(listing, "{}: {}", step.id, text::one_line(step.title(), STEP_CHARS));
    }
    listing
}

/// A step has any number of tools, or one skill, or one agent.
fn step_menu(request: &RoutingRequest, query: &str) -> RouteMenu {
    let mut menu =
        RouteMenu::new(|target| if matches!(target, RouteTarget::Tool(_)) { TOOLS } else { 1 });
    let tools = menu::most_relevant(&request.available_tools, query, TOOLS, |tool| {
        format!("{} {}", tool.name, tool.description)
    });
    for tool in tools {
        let first_sentence = tool.description.split(". ").next().unwrap_or_default();
        menu.add(
            RouteTarget::Tool(tool.name.clone()),
            text::one_line(first_sentence, OPTION_CHARS),
        );
    }
    for skill in request.available_skills.shortlist(query, RouteMenu::room(request) / 2) {
        let about = text::one_line(&skill.description, OPTION_CHARS);
        menu.add(RouteTarget::Skill(skill.name.clone()), about);
    }
    menu.add_agents(request, query);
    menu
}

fn wiring_schema(steps: &[StepSpec], menu: &RouteMenu) -> Value {
    schema::object(steps.iter().enumerate().map(|(at, step)| {
        let earlier = schema::one_of(steps[..at].iter().map(|step| &step.id));
        // The last step gives the answer, so it builds on something.
        let least = usize::from(at + 1 == steps.len());
        let depends_on = (at > 0).then(|| ("depends_on", schema::list(&earlier, least, at)));
        let uses = (!menu.is_empty()).then(|| ("use", menu.schema(0)));
        (step.id.as_ref(), schema::object(depends_on.into_iter().chain(uses)))
    }))
}

fn wired(
    outline: &PlanSpec,
    mut wiring: HashMap<StepId, Wires>,
    menu: &RouteMenu,
) -> Result<PlanSpec, String> {
    let mut plan = outline.clone();
    for (at, step) in plan.steps.iter_mut().enumerate() {
        let wires = wiring.remove(&step.id).ok_or_else(|| format!("{} is missing", step.id))?;
        let is_earlier = |id: &StepId| outline.steps[..at].iter().any(|step| step.id == *id);
        if let Some(id) = wires.depends_on.iter().find(|id| !is_earlier(id)) {
            return Err(format!("{} depends on {id}, which is not an earlier step", step.id));
        }
        step.depends_on = menu::distinct(wires.depends_on);
        let mut keys = step.keys();
        for target in menu.pick(&wires.labels).map_err(|reason| format!("{}: {reason}", step.id))? {
            match target {
                RouteTarget::Tool(tool) => keys.tools.push(tool),
                RouteTarget::Skill(skill) => keys.skill = Some(skill),
                RouteTarget::Agent(agent) => keys.agent = Some(agent),
                RouteTarget::Way(_) => {}
            }
        }
        *step = keys.resolve().map_err(|invalid| invalid.to_string())?;
    }
    gather_loose_ends(&mut plan.steps);
    Graph::new(&plan).map_err(|invalid| invalid.0)?;
    Ok(plan)
}

/// A last step that builds on others gives the answer, so it gets every result that no step uses.
/// Small models often name only the first.
fn gather_loose_ends(steps: &mut [StepSpec]) {
    let Some((last, earlier)) = steps.split_last_mut() else { return };
    if last.depends_on.is_empty() {
        return;
    }
    let is_used = |id| earlier.iter().any(|step| step.depends_on.contains(id));
    let ids = earlier.iter().map(|step| &step.id);
    last.depends_on =
        ids.filter(|id| last.depends_on.contains(id) || !is_used(id)).cloned().collect();
}
