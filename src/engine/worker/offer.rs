//! The tools that a reply or a step is offered. Of too many it gets the best few, and can search the rest.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::Worker;
use super::dialogue::Dialogue;
use super::own_calls::arguments;
use crate::own_tools;
use crate::ranking::Ranking;
use crate::router::most_relevant;
use reyn_protocol::{EngineTool, Tier, Tool, ToolCall, ToolResult, ToolSpec, text};

/// Some providers take no more in one request.
pub const MOST_IN_ALL: usize = 128;
/// Of MCP tools. More would crowd out the work.
const MOST: usize = 48;
const FIRST_PICKED: usize = 12;
const FOUND: usize = 8;

fn is_from_server(tool: &ToolSpec) -> bool {
    Tool::named(&tool.name) == Some(Tool::Mcp)
}

fn words(tool: &ToolSpec) -> String {
    static JOINT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[_-]|([a-z])([A-Z])").expect("a valid pattern"));
    format!("{} {} {}", tool.name, JOINT.replace_all(&tool.name, "$1 $2"), tool.description)
}

/// The tools to offer out of `all`, and which were picked. Those picked `before` stay, as a change
/// of tools costs the provider's cache.
pub fn choose(
    all: Vec<ToolSpec>,
    before: &[String],
    message: &str,
) -> (Vec<ToolSpec>, Vec<String>) {
    let (mut theirs, mut tools): (Vec<_>, Vec<_>) = all.into_iter().partition(is_from_server);
    let mut picked = Vec::new();
    if theirs.len() > MOST {
        let exists = |name: &&String| theirs.iter().any(|tool| tool.name == **name);
        picked.extend(before.iter().filter(exists).cloned());
        if picked.is_empty() {
            let best = most_relevant(&theirs, message, FIRST_PICKED, words);
            picked.extend(best.into_iter().map(|tool| tool.name.clone()));
        }
        theirs.retain(|tool| picked.contains(&tool.name));
        tools.push(own_tools::spec(EngineTool::FindTools, Tier::Capable));
    }
    tools.append(&mut theirs);
    (tools, picked)
}

impl Worker {
    pub(super) fn find_tools(&mut self, dialogue: &mut Dialogue, call: &ToolCall) -> ToolResult {
        #[derive(Deserialize)]
        struct Arguments {
            query: String,
        }
        let query = match arguments(call) {
            Ok(Arguments { query }) => query,
            Err(invalid) => return invalid,
        };
        let mut theirs: Vec<_> =
            self.context.usable_tools(dialogue.tier()).filter(is_from_server).collect();
        if let Some(listed) = &dialogue.listed_tools {
            theirs.retain(|tool| listed.contains(&tool.name));
        }
        let found = Ranking::new(theirs.iter().map(words)).best(&query, &theirs, FOUND);
        let lines: Vec<_> = found
            .iter()
            .map(|tool| format!("{}: {}", tool.name, text::one_line(&tool.description, 200)))
            .collect();
        let mut picked = dialogue.opened.picked.clone();
        picked.retain(|name| found.iter().all(|tool| tool.name != *name));
        picked.extend(found.iter().map(|tool| tool.name.clone()));
        picked.drain(..picked.len().saturating_sub(MOST));
        let count = theirs.len();
        theirs.retain(|tool| picked.contains(&tool.name));
        let own = dialogue.request.tools.iter().filter(|tool| !is_from_server(tool)).cloned();
        dialogue.offer(own.chain(theirs).collect(), picked);
        self.record_opening(dialogue);
        ToolResult::ok(format!(
            "The nearest of {count} tools, which you can now call:\n{}",
            lines.join("\n")
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_by_its_words_however_they_are_joined() {
        let name = "mcp__hub__updatePull-request".to_owned();
        let tool = ToolSpec { name, description: String::new(), parameters: ().into() };
        assert!(words(&tool).contains(" update Pull request"));
    }
}
