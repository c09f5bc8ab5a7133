//! The one reader of the YAML and JSON that people write.
//!
//! A file becomes a tree whose nodes know their file and line, so that layers can be merged and a
//! bad value still be traced to where it was typed.

mod comments;
mod front_matter;
mod parse;
mod typed;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

pub use front_matter::{parse_front_matter, split_front_matter};
pub use parse::values_as_written;
pub use typed::fold;

use super::{ConfigError, open_plain};
use reyn_protocol::limits::{FILE_BYTES, MIB};

/// The text of a file that a user wrote, with `\n` line ends.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    text_of(path, open_plain(path))
}

/// As [`read_text`], for a path on the command line, which may be a pipe.
pub fn read_given(path: &Path) -> Result<String, ConfigError> {
    text_of(path, File::open(path))
}

fn text_of(path: &Path, file: io::Result<File>) -> Result<String, ConfigError> {
    let name = path.display();
    let mut bytes = Vec::new();
    file.and_then(|file| file.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| ConfigError(format!("cannot read {name}: {error}")))?;
    if bytes.len() > FILE_BYTES {
        let limit = FILE_BYTES / MIB;
        return Err(ConfigError(format!("{name}: the file is over the limit of {limit} MiB")));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed || text.contains('\0') {
        let before = text.split([char::REPLACEMENT_CHARACTER, '\0']).next().unwrap_or_default();
        let line = before.split('\n').count();
        return Err(ConfigError(format!(
            "{name}:{line}: this is not UTF-8; save the file as UTF-8"
        )));
    }
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.into()
    })
}

#[derive(Debug, Clone)]
pub struct Node {
    pub value: Value,
    pub place: SourcePlace,
}

#[derive(Debug, Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Number(serde_json::Number),
    Text(String),
    List(Vec<Node>),
    Map(Entries),
}

/// A sorted list, as a large plan has many small mappings, and a B-tree takes 1 KiB for each. One
/// insertion can move all entries, so add many through `extend` or `collect`.
pub type Entries = litemap::LiteMap<String, Node>;

pub fn retain_mut(entries: &mut Entries, mut keeps: impl FnMut(&str, &mut Node) -> bool) {
    let mut kept = std::mem::take(entries).into_tuple_vec();
    kept.retain_mut(|(key, node)| keeps(key, node));
    entries.extend(kept);
}

#[derive(Debug, Clone)]
pub struct SourcePlace {
    pub file: Arc<str>,
    /// From 1; 0 where the value did not come from a file.
    pub line: usize,
}

impl fmt::Display for SourcePlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}

impl Node {
    pub fn from_file(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(&read_text(path)?, &path.to_string_lossy())
    }

    /// A node at the same place.
    pub fn with(&self, value: Value) -> Self {
        Self { value, place: self.place.clone() }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn entries(&self) -> Option<&Entries> {
        if let Value::Map(entries) = &self.value { Some(entries) } else { None }
    }

    pub fn entries_mut(&mut self) -> Option<&mut Entries> {
        if let Value::Map(entries) = &mut self.value { Some(entries) } else { None }
    }

    pub fn get(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |node, key| node.entries()?.get(*key))
    }

    /// The node at `path`, or the last on the way there. A number is a position in a list.
    pub fn nearest(&self, path: &[String]) -> &Self {
        let Some((key, rest)) = path.split_first() else { return self };
        let inner = match &self.value {
            Value::List(items) => key.parse().ok().and_then(|at: usize| items.get(at)),
            _ => self
                .entries()
                .and_then(|entries| entries.iter().find(|(own, _)| fold(own) == fold(key)))
                .map(|(_, node)| node),
        };
        inner.map_or(self, |inner| inner.nearest(rest))
    }

    pub fn get_mut(&mut self, path: &[&str]) -> Option<&mut Self> {
        path.iter().try_fold(self, |node, key| node.entries_mut()?.get_mut(*key))
    }

    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Bool(value) => (*value).into(),
            Value::Number(number) => number.clone().into(),
            Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => {
                entries.iter().map(|(key, node)| (key, node.to_json())).collect()
            }
        }
    }

    /// `file:line: key: message`
    pub fn error(&self, key: impl fmt::Display, message: impl fmt::Display) -> ConfigError {
        match key.to_string().as_str() {
            "" => ConfigError(format!("{}: {message}", self.place)),
            key => ConfigError(format!("{}: {key}: {message}", self.place)),
        }
    }
}
