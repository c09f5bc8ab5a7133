//! One folder of memories: an entry in each Markdown file, and `MEMORY.md` to list them.

use std::cmp::Reverse;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::MemoryEntry;
use reyn_host::config::{
    ConfigError, Project, cannot, parse_front_matter, read_text, split_front_matter,
};
use reyn_protocol::{AgentName, MemoryKind, MemoryLayer, text};

const INDEX_FILE: &str = "MEMORY.md";
const NAME_CHARS: usize = 60;
const DESCRIPTION_CHARS: usize = 200;

pub struct MemoryFolder<'a> {
    project: &'a Project,
    which: MemoryLayer,
    dir: PathBuf,
    /// `shared` or `agent: NAME`.
    pub label: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
    #[serde(rename = "type")]
    kind: Option<MemoryKind>,
}

impl<'a> MemoryFolder<'a> {
    pub fn new(project: &'a Project, agent: &AgentName, which: MemoryLayer) -> Self {
        let parent = match which {
            MemoryLayer::Shared => project.dir(),
            MemoryLayer::Agent => project.agent_dir(agent),
        };
        Self { project, which, dir: parent.join("memory"), label: super::label(which, agent) }
    }

    /// Newest first.
    pub fn entries(&self, problems: &mut Vec<String>) -> Vec<MemoryEntry> {
        let listing = self.project.refuse_links(&self.dir);
        let mut files: Vec<_> = match listing
            .and_then(|()| fs::read_dir(&self.dir).map_err(cannot("read", &self.dir)))
        {
            Ok(listing) => listing.flatten().filter(|file| is_entry(&file.path())).collect(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => {
                problems.push(error.to_string());
                Vec::new()
            }
        };
        files.sort_by_cached_key(|file| {
            (Reverse(file.metadata().and_then(|about| about.modified()).ok()), file.path())
        });
        files
            .iter()
            .filter_map(|file| self.read(file).map_err(|error| problems.push(error.0)).ok())
            .collect()
    }

    fn read(&self, file: &fs::DirEntry) -> Result<MemoryEntry, ConfigError> {
        let path = file.path();
        let fault = |message: &str| ConfigError(format!("{}: {message}", path.display()));
        if !file.file_type().is_ok_and(|kind| kind.is_file()) {
            return Err(fault("a memory must be a plain file, not a link or a folder"));
        }
        let source = read_text(&path)?;
        let (yaml, body) = split_front_matter(&source).map_err(fault)?;
        let front: FrontMatter =
            parse_front_matter(yaml.unwrap_or_default(), &path.to_string_lossy())?
                .read(&mut Vec::new())?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        Ok(MemoryEntry {
            name: line_or(&front.name.unwrap_or_default(), &stem, NAME_CHARS),
            layer: self.which,
            kind: front.kind.unwrap_or(MemoryKind::Project),
            description: line_or(&front.description.unwrap_or_default(), body, DESCRIPTION_CHARS),
            body: body.to_owned(),
            path,
        })
    }

    /// Creates the entry or replaces the one of the same name, and gives the line for the chat.
    pub fn write(
        &self,
        name: &str,
        kind: MemoryKind,
        description: &str,
        body: &str,
    ) -> io::Result<String> {
        let description = line_or(description, body, DESCRIPTION_CHARS);
        let name = line_or(name, &description, NAME_CHARS);
        let body = if body.trim().is_empty() { &description } else { body.trim() };
        if body.is_empty() {
            return Err(io::Error::other(format!("the memory {name:?} has no text")));
        }
        let old = self.entries(&mut Vec::new()).into_iter().find(|entry| entry.is_named(&name));
        let verb =
            if old.as_ref().is_some_and(|old| old.body != body) { "updated" } else { "remembered" };
        let line = format!("{verb} {name} ({}): {description}", self.label);
        let path = old.map_or_else(|| self.free_path(&name), |old| old.path);
        let front = FrontMatter {
            name: Some(name),
            description: Some(description.clone()),
            kind: Some(kind),
        };
        let front = serde_yaml::to_string(&front).map_err(io::Error::other)?;
        self.project.write(&path, format!("---\n{front}---\n\n{body}\n"))?;
        self.rebuild_index()?;
        Ok(line)
    }

    /// Whether there was such an entry.
    pub fn forget(&self, name: &str) -> io::Result<bool> {
        let mut entries = self.entries(&mut Vec::new());
        entries.retain(|entry| entry.is_named(name));
        for entry in &entries {
            fs::remove_file(&entry.path).map_err(cannot("remove", &entry.path))?;
        }
        if !entries.is_empty() {
            // This syncs the folder too, and with it the removal.
            self.rebuild_index()?;
        }
        Ok(!entries.is_empty())
    }

    /// Only letters and digits of `name` reach the path, so no name can leave the folder.
    fn free_path(&self, name: &str) -> PathBuf {
        let name = name.to_lowercase();
        let words: Vec<_> = name
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty())
            .collect();
        let stem = if words.is_empty() { "note".to_owned() } else { words.join("-") };
        let stem = &stem[..stem.floor_char_boundary(120)];
        let mut path = self.dir.join(format!("{stem}.md"));
        let mut number = 1;
        while !is_entry(&path) || path.symlink_metadata().is_ok() {
            number += 1;
            path.set_file_name(format!("{stem}-{number}.md"));
        }
        path
    }

    fn rebuild_index(&self) -> io::Result<()> {
        let link = |entry: &MemoryEntry| {
            let file = entry.path.file_name().unwrap_or_default().display();
            format!("- [{}]({file}): {}\n", entry.name, entry.description)
        };
        let mut lines: Vec<_> = self.entries(&mut Vec::new()).iter().map(link).collect();
        lines.sort_unstable();
        let note = "<!-- reyn rewrites this list. Edit the files that it names. -->";
        let index = format!("# Memory ({})\n\n{note}\n\n{}", self.label, lines.concat());
        self.project.write(&self.dir.join(INDEX_FILE), &index)
    }
}

fn is_entry(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("md"))
        && !name.eq_ignore_ascii_case(INDEX_FILE)
        && !name.as_encoded_bytes().starts_with(b".")
}

fn line_or(text: &str, fallback: &str, chars: usize) -> String {
    text::one_line(if text.trim().is_empty() { fallback } else { text }, chars)
}

/// What `Home Town`, `home_town` and `home-town` share.
pub fn name_key(name: &str) -> String {
    text::one_line(name, NAME_CHARS).to_lowercase().replace([' ', '_'], "-")
}
