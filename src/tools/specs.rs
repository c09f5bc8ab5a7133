//! Turns the built-in tools' descriptions into what a model is sent.

use serde_json::{Map, Value, json};

use crate::built_in::definition;
use reyn_protocol::{BuiltInTool, Tier, ToolSpec};

pub struct Description {
    pub about: &'static str,
    pub parameters: &'static [Parameter],
}

/// A name, a JSON type and a description. A name that ends in `?` is optional.
pub type Parameter = (&'static str, &'static str, &'static str);

pub fn described(tier: Tier) -> impl Iterator<Item = ToolSpec> {
    BuiltInTool::ALL.iter().map(move |&tool| {
        let description = match tier {
            Tier::Small => &definition(tool).small,
            Tier::Capable => &definition(tool).capable,
        };
        ToolSpec {
            name: tool.name().to_owned(),
            description: description.about.to_owned(),
            parameters: schema(description.parameters),
        }
    })
}

/// `read_file takes path, offset (optional), …`.
pub fn usage(tool: &str) -> String {
    let names: Vec<_> = parameters(tool).map(|name| name.replace('?', " (optional)")).collect();
    format!("{tool} takes {}", names.join(", "))
}

pub fn takes(tool: &str, parameter: &str) -> bool {
    parameters(tool).any(|name| name.trim_end_matches('?') == parameter)
}

fn parameters(tool: &str) -> impl Iterator<Item = &'static str> {
    let all = BuiltInTool::named(tool).map_or(&[][..], |tool| definition(tool).capable.parameters);
    all.iter().map(|parameter| parameter.0)
}

fn schema(parameters: &[Parameter]) -> Value {
    let property = |&(name, kind, about): &Parameter| {
        (name.trim_end_matches('?').to_owned(), json!({"type": kind, "description": about}))
    };
    let properties: Map<_, _> = parameters.iter().map(property).collect();
    let required: Vec<_> = parameters.iter().map(|p| p.0).filter(|n| !n.ends_with('?')).collect();
    json!({"type": "object", "properties": properties, "required": required})
}
