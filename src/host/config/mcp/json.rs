//! The JSON file that MCP clients share. Editors let it hold comments and trailing commas.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast};

use crate::config::document::{Entries, Node, SourcePlace, Value, retain_mut};
use crate::config::spelling::{fold_keys, under};
use crate::config::{ConfigError, read_text};

pub const SECTIONS: [&str; 2] = ["mcpServers", "servers"];

/// A layer that sets `mcp.servers`. What cannot be read is named in `warnings`.
pub fn read(path: &Path, warnings: &mut Vec<String>) -> Option<Node> {
    let layer = read_text(path).and_then(|source| layer(&source, path, warnings));
    layer.map_err(|error| warnings.push(format!("{error}; its servers are left out"))).ok()
}

pub fn layer(source: &str, path: &Path, warnings: &mut Vec<String>) -> Result<Node, ConfigError> {
    let file = parse(source, path)?;
    let section = SECTIONS.iter().find_map(|name| file.get(&[name])).unwrap_or(&file);
    let mut servers = match &section.value {
        Value::Null => Entries::new(),
        Value::Map(servers) if servers.is_empty() || !std::ptr::eq(section, &raw const file) => {
            servers.clone()
        }
        _ => return Err(section.error("", "expected the servers by name under \"mcpServers\"")),
    };
    if let [Some(_), Some(second)] = SECTIONS.map(|name| file.get(&[name])) {
        let advice = "it is left out beside \"mcpServers\"; move its servers there";
        warnings.push(second.error(SECTIONS[1], advice).to_string());
    }
    retain_mut(&mut servers, |name, server| {
        let leave_out = |error| warnings.push(format!("{error}; the server {name:?} is left out"));
        fold_keys(server, "", 3).map_err(leave_out).is_ok()
    });
    Ok(under("mcp", under("servers", section.with(Value::Map(servers)))))
}

fn parse(source: &str, path: &Path) -> Result<Node, ConfigError> {
    let file: Arc<str> = path.to_string_lossy().into();
    let at_line = |line| SourcePlace { file: Arc::clone(&file), line };
    let parsed =
        jsonc_parser::parse_to_ast(source, &CollectOptions::default(), &ParseOptions::default())
            .map_err(|error| {
                ConfigError(format!("{}: {}", at_line(error.line_display()), error.kind()))
            })?;
    let breaks: Vec<_> = source.match_indices('\n').map(|(at, _)| at).collect();
    let place = |offset| at_line(1 + breaks.partition_point(|&at| at < offset));
    Ok(match parsed.value {
        Some(value) => node(value.start(), value, &place),
        None => Node { value: Value::Null, place: at_line(1) },
    })
}

/// Of two equal keys the later one counts, as it does for other clients.
fn node(start: usize, value: ast::Value, place: &impl Fn(usize) -> SourcePlace) -> Node {
    let value = match value {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::BooleanLit(it) => Value::Bool(it.value),
        // As it was typed, since the setting's type decides what text means.
        ast::Value::NumberLit(it) => match it.value.parse::<u64>() {
            Ok(whole) => Value::Number(whole.into()),
            Err(_) => Value::Text(it.value.to_owned()),
        },
        ast::Value::StringLit(it) => Value::Text(it.value.into_owned()),
        ast::Value::Array(it) => {
            Value::List(it.elements.into_iter().map(|it| node(it.start(), it, place)).collect())
        }
        ast::Value::Object(it) => {
            let entry = |it: ast::ObjectProp| {
                (it.name.into_string(), node(it.range.start, it.value, place))
            };
            let entries: BTreeMap<_, _> = it.properties.into_iter().map(entry).collect();
            Value::Map(entries.into_iter().collect())
        }
    };
    Node { value, place: place(start) }
}
