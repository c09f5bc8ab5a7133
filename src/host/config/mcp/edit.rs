//! Adding and removing a server, while the rest of its file stays as it was typed.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value as Json;

use super::saved_keys::{self, SavedKeys};
use super::{PROJECT_FILE, json};
use crate::config::document::Value;
use crate::config::project::write_durably;
use crate::config::spelling;
use crate::config::{
    Config, ConfigError, Node, PROJECT_FILES, cannot, hold_lock, read_layer, read_text, trust,
    write_private,
};

const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum McpScope {
    Project,
    User,
}

impl From<io::Error> for ConfigError {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

impl Config {
    /// Gives the file, and the variables that stand in it for keys. A project's server that is added
    /// so needs no trust while it stays the same.
    pub fn add_server(
        &self,
        scope: McpScope,
        name: &str,
        mut server: Json,
    ) -> Result<(PathBuf, Vec<String>), ConfigError> {
        let _editing = hold_lock(&self.user.data_dir().join("mcp/edit.lock"))?;
        if let Some((_, file)) = self.files_with_server(name).iter().find(|it| it.0 == scope) {
            return Err(ConfigError(format!(
                "{} has a server {name} already; remove it first with `reyn mcp rm {name}`",
                file.display()
            )));
        }
        let path = match scope {
            McpScope::Project => self.project.root().join(PROJECT_FILE),
            McpScope::User => self.user.servers_file(),
        };
        let keys = match scope {
            McpScope::Project => saved_keys::take_out(name, &mut server),
            McpScope::User => SavedKeys::new(),
        };
        self.rewrite(scope, &path, |old| {
            let new =
                with_servers(old, &path, |servers| drop(servers.append(name, input(&server))))?;
            let key = ["mcp", "servers", name];
            if let Some(added) = json::layer(&new, &path, &mut Vec::new())?.get(&key)
                && scope == McpScope::Project
            {
                saved_keys::write(&self.user, &self.project, name, &keys)?;
                self.user.adopt(&self.project, &trust::fingerprint_of(&key, added))?;
            }
            Ok(new)
        })?;
        Ok((path, keys.into_keys().collect()))
    }

    /// Gives the files that had it. Without a `scope`, only one scope may.
    pub fn remove_server(
        &self,
        scope: Option<McpScope>,
        name: &str,
    ) -> Result<Vec<PathBuf>, ConfigError> {
        let _editing = hold_lock(&self.user.data_dir().join("mcp/edit.lock"))?;
        let mut files = self.files_with_server(name);
        files.retain(|(found, _)| scope.is_none_or(|scope| scope == *found));
        if files.iter().any(|(scope, _)| *scope != files[0].0) {
            return Err(ConfigError(format!(
                "both you and the project have a server {name}; add --scope user or --scope project"
            )));
        }
        let remove = |servers: &CstObject| {
            while let Some(server) = servers.get(name) {
                server.remove();
            }
        };
        for (scope, path) in &files {
            self.rewrite(*scope, path, |old| {
                if is_json(path) {
                    with_servers(old, path, remove)
                } else {
                    without(old, path, name)
                }
            })?;
            if *scope == McpScope::Project {
                saved_keys::write(&self.user, &self.project, name, &SavedKeys::new())?;
            }
        }
        Ok(files.into_iter().map(|(_, path)| path).collect())
    }

    /// Lowest layer first, whether or not they are trusted.
    fn files_with_server(&self, name: &str) -> Vec<(McpScope, PathBuf)> {
        let own = [self.user.servers_file(), self.user.config_file()];
        let shared = PROJECT_FILES.map(|file| (McpScope::Project, self.project.root().join(file)));
        let has_it = |path: &Path| {
            let layer = read_layer(path, &mut Vec::new()).ok().flatten();
            layer.is_some_and(|layer| layer.get(&["mcp", "servers", name]).is_some())
        };
        let files = own.into_iter().map(|path| (McpScope::User, path)).chain(shared);
        files.filter(|(_, path)| has_it(path)).collect()
    }

    fn rewrite(
        &self,
        scope: McpScope,
        path: &Path,
        change: impl FnOnce(&str) -> Result<String, ConfigError>,
    ) -> Result<(), ConfigError> {
        if fs::symlink_metadata(path).is_err() {
            let new = change("")?;
            let write = if scope == McpScope::User { write_private } else { write_durably };
            return Ok(write(path, &new)?);
        }
        // The user's own file may be a link into their dotfiles, but a clone's may point anywhere.
        let target = path.canonicalize().map_err(cannot("read", path))?;
        let is_in_reach = scope == McpScope::User || target.starts_with(self.project.root());
        if !(target.is_file() && is_in_reach) {
            let path = path.display();
            return Err(ConfigError(format!(
                "{path} is not a file of this {scope}; edit it by hand"
            )));
        }
        // This refuses a file that is too large, but gives other line ends than the file has.
        read_text(path)?;
        let old = fs::read_to_string(&target).map_err(cannot("edit", path))?;
        let text = old.trim_start_matches(BYTE_ORDER_MARK);
        Ok(write_durably(&target, &format!("{}{}", &old[..old.len() - text.len()], change(text)?))?)
    }
}

impl std::fmt::Display for McpScope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::User { "user" } else { "project" })
    }
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "json")
}

fn with_servers(
    source: &str,
    path: &Path,
    change: impl FnOnce(&CstObject),
) -> Result<String, ConfigError> {
    let broken = |error: String| ConfigError(format!("{error}; put that right first"));
    json::layer(source, path, &mut Vec::new()).map_err(|error| broken(error.0))?;
    let root = CstRootNode::parse(source, &ParseOptions::default());
    let root = root.map_err(|error| broken(format!("{}: {error}", path.display())))?;
    let file = root.object_value_or_set();
    let section = json::SECTIONS.into_iter().find(|name| file.get(name).is_some());
    change(&file.object_value_or_set(section.unwrap_or(json::SECTIONS[0])));
    Ok(root.to_string())
}

fn input(value: &Json) -> CstInputValue {
    match value {
        Json::Null => CstInputValue::Null,
        Json::Bool(value) => CstInputValue::Bool(*value),
        Json::Number(number) => CstInputValue::Number(number.to_string()),
        Json::String(text) => CstInputValue::String(text.clone()),
        Json::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Json::Object(fields) => CstInputValue::Object(
            fields.iter().map(|(name, value)| (name.clone(), input(value))).collect(),
        ),
    }
}

/// Takes a server's own lines out of YAML, if that changes nothing else.
fn without(source: &str, path: &Path, name: &str) -> Result<String, ConfigError> {
    let read = |source: &str| {
        let mut layer = spelling::normalised(Node::parse(source, &path.to_string_lossy())?)?;
        let servers = super::take(&mut layer);
        layer.get_mut(&["mcp"]).and_then(Node::entries_mut).map(|mcp| mcp.remove("servers"));
        Ok::<_, ConfigError>((layer, servers))
    };
    let (rest, mut servers) = read(source)?;
    let Some(server) = servers.remove(name) else { return Ok(source.to_owned()) };
    let mut lines: Vec<_> = source.split_inclusive('\n').collect();
    let indent = |line: &str| line.find(|c: char| !c.is_whitespace());
    let first = server.place.line.saturating_sub(1).min(lines.len() - 1);
    let is_inside = |line: &&&str| indent(line).is_none_or(|at| Some(at) > indent(lines[first]));
    let inside: Vec<_> = lines[first + 1..].iter().take_while(is_inside).collect();
    let count = inside.iter().rposition(|line| indent(line).is_some()).map_or(0, |last| last + 1);
    lines.drain(first..=first + count);
    let new = lines.concat();
    let shape =
        |(rest, servers): (Node, _)| (rest.to_json(), rest.with(Value::Map(servers)).to_json());
    if read(&new).map(shape).ok() == Some(shape((rest, servers))) {
        return Ok(new);
    }
    Err(server.error("", format_args!("{name} has no lines of its own; remove it by hand")))
}
