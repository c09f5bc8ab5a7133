//! The tools that the engine carries out itself, as a model sees them.

use serde_json::{Map, Value, json};

use reyn_core::plan;
pub use reyn_core::tape::{GIVE_UP, RUN_SKILL};
use reyn_protocol::{Tier, ToolSpec};

pub const ASK_USER: &str = "ask_user";
pub const SEND_TO_AGENT: &str = "send_to_agent";
pub const PLAN: &str = "plan";
pub const PLAN_STATUS: &str = "plan_status";
pub const CONTROL_PLAN: &str = "control_plan";
pub const FIND_TOOLS: &str = "find_tools";

const ABOUT_PLAN: &str = include_str!("assets/prompts/capable/plan-tool.md");

/// A name that ends in `?` is optional.
fn object<'a>(parameters: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (name, schema) in parameters {
        required.extend(Some(name).filter(|name| !name.ends_with('?')));
        properties.insert(name.trim_end_matches('?').to_owned(), schema);
    }
    json!({"type": "object", "required": required, "properties": properties})
}

fn spec<'a>(
    name: &str,
    about: &str,
    parameters: impl IntoIterator<Item = (&'a str, Value)>,
) -> ToolSpec {
    ToolSpec {
        name: name.to_owned(),
        description: about.trim_end().to_owned(),
        parameters: object(parameters),
    }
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

/// Those that a step can list, and that a small model's reply gets.
pub fn for_steps(tier: Tier) -> [ToolSpec; 2] {
    let about_asking = match tier {
        Tier::Small => "Ask the user a question that only they can answer.",
        Tier::Capable => {
            "Ask the operator something that only they can know or decide, and get their answer. \
             The work waits meanwhile, perhaps for hours, so ask only where you cannot go on \
             without it, and put all that they need into the one question."
        }
    };
    [
        spec(ASK_USER, about_asking, [("question", string(""))]),
        spec(
            RUN_SKILL,
            "Run a skill and get its result.",
            [("skill", string("")), ("input", string(""))],
        ),
    ]
}

pub fn give_up() -> ToolSpec {
    let about = "Fail this step, when it cannot be done: something that it needs is missing, or you \
        have tried what you can. Steps that depend on it do not run, and the operator can answer \
        your reason with a hint. Undo half-made changes first.";
    spec(
        GIVE_UP,
        about,
        [("reason", string("What stands in the way, and what would help, in a line or two"))],
    )
}

pub fn find_tools() -> ToolSpec {
    let about = "More tools exist than you are shown, from MCP servers. Search them; those that are \
        found can be called from your next reply on.";
    spec(
        FIND_TOOLS,
        about,
        [("query", string("What the tool should do, in a few words, or its name"))],
    )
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

/// Those with which a capable model routes a message. A plan has at most `steps` steps.
pub fn for_routing(steps: usize) -> [ToolSpec; 5] {
    let about_skill = "Start one of the listed skills: a prepared way of doing one kind of job. Your \
        turn ends, and its result is the answer. Several can be started in one reply.";
    let about_agent = "Ask one of the listed agents to do a piece of work, and get its answer. Calls \
        in one reply go out together. Then give one answer that keeps what each of them found, and \
        names any that failed.";
    let about_status = "See how plans stand. With no arguments: the unfinished and the latest ones. \
        With plan_id: its steps, failures, questions, cost and answer. With step_id too: that \
        step's last calls, its error and its whole result. With item: those of one of its items.";
    let about_control = "Act on a plan, when the operator wants that. pause: start nothing more. \
        resume: go on, with failed steps continuing from their recorded calls. retry: do step_id \
        again from the start, and all that depends on it. tell: give text to step_id, or without \
        one to every unfinished or failed step; failed ones go on with it, and a completed step_id \
        is reopened, so prefer this to retry when there is a hint to give. discard: delete the \
        plan, or drop step_id; the operator is asked first. Only the operator can answer a plan's \
        questions, in their inbox.";
    let keys = keys_of_plans();
    let step = &keys["steps"]["items"];
    let actions = ["pause", "resume", "retry", "tell", "discard"];
    [
        spec(
            RUN_SKILL,
            about_skill,
            [
                ("skill", string("Its name")),
                ("input", string("What it is to work on. It gets the operator's own words too")),
            ],
        ),
        spec(
            SEND_TO_AGENT,
            about_agent,
            [
                ("to", string("Its name")),
                (
                    "request",
                    string("Its part of the work, whole: it sees nothing that you have read"),
                ),
            ],
        ),
        spec(
            PLAN,
            ABOUT_PLAN,
            [
                ("goal", keys["goal"].clone()),
                (
                    "params?",
                    json!({"type": "object", "description": "Named inputs, each as {default: VALUE}, for a plan that is to be saved and run again"}),
                ),
                (
                    "steps",
                    json!({"type": "array", "items": step, "description": format!("At most {steps}")}),
                ),
                (
                    "replaces?",
                    string(
                        "The id of a plan to change in place, running or not. Give all its steps again, as plan_status shows them: those with the same id and keys keep their results",
                    ),
                ),
            ],
        ),
        spec(
            PLAN_STATUS,
            about_status,
            [("plan_id?", string("")), ("step_id?", string("")), ("item?", string(""))],
        ),
        spec(
            CONTROL_PLAN,
            about_control,
            [
                ("plan_id", string("")),
                ("action", json!({"type": "string", "enum": actions})),
                ("step_id?", string("")),
                ("items?", strings("Narrows retry, tell or discard to these items of the step")),
                ("text?", string("For tell: the hint, as the step's model should read it")),
            ],
        ),
    ]
}
