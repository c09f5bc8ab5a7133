//! The tools that the engine carries out itself, as a model sees them. Their names, permissions and
//! effects are in [`EngineTool`]'s table, and `worker/own_calls.rs` has their handlers.

use serde_json::{Map, Value, json};

use reyn_core::plan;
use reyn_protocol::{EngineTool, Tier, ToolSpec};

/// Those that a step can list, and that a small model's reply gets.
pub const FOR_STEPS: [EngineTool; 2] = [EngineTool::AskUser, EngineTool::RunSkill];

const ABOUT_PLAN: &str = include_str!("assets/prompts/capable/plan-tool.md");
const ABOUT_ASKING: &str = "Ask the operator something that only they can know or decide, and get their answer. \
    The work waits meanwhile, perhaps for hours, so ask only where you cannot go on \
    without it, and put all that they need into the one question.";
const ABOUT_GIVING_UP: &str = "Fail this step, when it cannot be done: something that it needs is missing, or you \
    have tried what you can. Steps that depend on it do not run, and the operator can answer \
    your reason with a hint. Undo half-made changes first.";
const ABOUT_FINDING: &str = "More tools exist than you are shown, from MCP servers. Search them; those that are \
    found can be called from your next reply on.";
const ABOUT_STARTING_A_SKILL: &str = "Start one of the listed skills: a prepared way of doing one kind of job. Your \
    turn ends, and its result is the answer. Several can be started in one reply.";
const ABOUT_AGENTS: &str = "Ask one of the listed agents to do a piece of work, and get its answer. Calls \
    in one reply go out together. Then give one answer that keeps what each of them found, and \
    names any that failed.";
const ABOUT_STATUS: &str = "See how plans stand. With no arguments: the unfinished and the latest ones. \
    With plan_id: its steps, failures, questions, cost and answer. With step_id too: that \
    step's last calls, its error and its whole result. With item: those of one of its items.";
const ABOUT_CONTROL: &str = "Act on a plan, when the operator wants that. pause: start nothing more. \
    resume: go on, with failed steps continuing from their recorded calls. retry: do step_id \
    again from the start, and all that depends on it. tell: give text to step_id, or without \
    one to every unfinished or failed step; failed ones go on with it, and a completed step_id \
    is reopened, so prefer this to retry when there is a hint to give. discard: delete the \
    plan, or drop step_id; the operator is asked first. Only the operator can answer a plan's \
    questions, in their inbox.";

pub fn spec(tool: EngineTool, tier: Tier) -> ToolSpec {
    let (about, parameters) = match tool {
        EngineTool::AskUser => {
            let about = match tier {
                Tier::Small => "Ask the user a question that only they can answer.",
                Tier::Capable => ABOUT_ASKING,
            };
            (about, object([("question", string(""))]))
        }
        EngineTool::GiveUp => {
            let reason = string("What stands in the way, and what would help, in a line or two");
            (ABOUT_GIVING_UP, object([("reason", reason)]))
        }
        EngineTool::FindTools => {
            let query = string("What the tool should do, in a few words, or its name");
            (ABOUT_FINDING, object([("query", query)]))
        }
        EngineTool::RunSkill => (
            "Run a skill and get its result.",
            object([("skill", string("")), ("input", string(""))]),
        ),
        EngineTool::SendToAgent => {
            let request = string("Its part of the work, whole: it sees nothing that you have read");
            (ABOUT_AGENTS, object([("to", string("Its name")), ("request", request)]))
        }
        EngineTool::Plan => (ABOUT_PLAN.trim_end(), parameters_of_plan()),
        EngineTool::PlanStatus => (
            ABOUT_STATUS,
            object([("plan_id?", string("")), ("step_id?", string("")), ("item?", string(""))]),
        ),
        EngineTool::ControlPlan => (ABOUT_CONTROL, parameters_of_control()),
    };
    ToolSpec { name: tool.name().to_owned(), description: about.to_owned(), parameters }
}

/// Those with which a capable model routes a message. A plan has at most `steps` steps.
pub fn for_routing(steps: usize) -> [ToolSpec; 5] {
    let spec = |tool| spec(tool, Tier::Capable);
    // A step waits for a skill's result, where a reply leaves the skill to answer.
    let input = string("What it is to work on. It gets the operator's own words too");
    let run_skill = ToolSpec {
        description: ABOUT_STARTING_A_SKILL.to_owned(),
        parameters: object([("skill", string("Its name")), ("input", input)]),
        ..spec(EngineTool::RunSkill)
    };
    let mut plan = spec(EngineTool::Plan);
    plan.parameters["properties"]["steps"]["description"] = format!("At most {steps}").into();
    [
        run_skill,
        spec(EngineTool::SendToAgent),
        plan,
        spec(EngineTool::PlanStatus),
        spec(EngineTool::ControlPlan),
    ]
}

fn parameters_of_plan() -> Value {
    let about_params = "Named inputs, each as {default: VALUE}, for a plan that is to be saved and \
        run again";
    let about_replacing = "The id of a plan to change in place, running or not. Give all its steps \
        again, as plan_status shows them: those with the same id and keys keep their results";
    let keys = keys_of_plans();
    object([
        ("goal", keys["goal"].clone()),
        ("params?", json!({"type": "object", "description": about_params})),
        ("steps", json!({"type": "array", "items": keys["steps"]["items"]})),
        ("replaces?", string(about_replacing)),
    ])
}

/// As in a plan file, less what some providers refuse in a tool's schema.
fn keys_of_plans() -> Value {
    let mut schema: Value = serde_json::from_str(plan::SCHEMA).unwrap_or_default();
    let step = &mut schema["properties"]["steps"]["items"];
    if let Some(step) = step.as_object_mut() {
        drop(step.remove("additionalProperties"));
    }
    let keys = step["properties"].as_object_mut().into_iter().flat_map(Map::values_mut);
    for key in keys.filter_map(Value::as_object_mut) {
        key.retain(|word, _| !matches!(word.as_str(), "pattern" | "minimum" | "exclusiveMinimum"));
    }
    schema["properties"].take()
}

fn parameters_of_control() -> Value {
    let actions = ["pause", "resume", "retry", "tell", "discard"];
    object([
        ("plan_id", string("")),
        ("action", json!({"type": "string", "enum": actions})),
        ("step_id?", string("")),
        ("items?", strings("Narrows retry, tell or discard to these items of the step")),
        ("text?", string("For tell: the hint, as the step's model should read it")),
    ])
}

/// A name that ends in `?` is optional.
fn object<'a>(parameters: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for (name, schema) in parameters {
        if !name.ends_with('?') {
            required.push(name);
        }
        properties.insert(name.trim_end_matches('?').to_owned(), schema);
    }
    json!({"type": "object", "required": required, "properties": properties})
}

fn string(about: &str) -> Value {
    if about.is_empty() {
        json!({"type": "string"})
    } else {
        json!({"type": "string", "description": about})
    }
}

fn strings(about: &str) -> Value {
    json!({"type": "array", "items": {"type": "string"}, "description": about})
}
