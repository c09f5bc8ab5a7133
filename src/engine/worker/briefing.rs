//! What a model is told besides the work itself. It opens the prompt, and whatever changes later is
//! told at the prompt's end.

use std::path::Path;

use crate::Context;
use crate::instructions::{self, Instructions};
use crate::memory::Memory;
use reyn_protocol::{KnownToModel, Opening, Tier, ToldMessage, text};

const WORK: &str = include_str!("../assets/prompts/capable/work.md");
pub const MEMORIES: &str = "What you remember from earlier conversations";
const MEMORY: &str = "memory ";
const LISTED: &str = " (listed)";

#[derive(Debug, Clone)]
pub struct Section {
    key: String,
    /// Sections that follow each other under one heading make a list.
    heading: String,
    text: String,
    fingerprint: String,
}

impl Section {
    /// An empty `text` is for something that exists, and need not be told now.
    pub fn new(key: impl Into<String>, heading: impl Into<String>, text: String) -> Self {
        let fingerprint = text::fingerprint(text.as_bytes())[..8].to_owned();
        Self { key: key.into(), heading: heading.into(), text, fingerprint }
    }

    /// It is told once, and not again when it changes.
    pub fn once(self) -> Self {
        Self { fingerprint: String::new(), ..self }
    }

    pub fn is_memory(&self) -> bool {
        self.key.starts_with(MEMORY)
    }

    pub fn of_instructions(context: &Context, file: Instructions) -> Self {
        let Instructions { path, text, problem } = file;
        context.note(problem.iter());
        let heading = match Path::new(&path).parent().and_then(Path::to_str) {
            Some("") | None => format!("Project instructions, from {path}"),
            Some("~/.reyn") => "The operator's instructions for every project".to_owned(),
            Some(folder) => format!("Instructions for work under {folder}/, from {path}"),
        };
        Self::new(path, heading, text)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Briefing {
    base: String,
    sections: Vec<Section>,
    /// Every memory as it is now, told or not.
    memories: KnownToModel,
}

impl Briefing {
    /// `folder` is where the work was started, from the project's root. What changes least comes
    /// first. Blocks.
    pub fn new(context: &Context, base: &str, tier: Tier, folder: &Path, tokens: usize) -> Self {
        let language = context.config.settings.output_language.as_ref();
        let mut briefing = Self { base: base.trim_end().to_owned(), ..Self::default() };
        if language.is_none() {
            briefing.base.push_str(" Write in the language of the request.");
        }
        if tier == Tier::Capable {
            briefing.base = text::paragraphs([&briefing.base, WORK.trim_end()]);
        }
        let language = language.map(|name| format!("Always write in this language: {name}."));
        briefing.add(language.map(|rule| Section::new("language", "", rule)));
        let files = instructions::standing(&context.config, folder, instruction_bytes(tokens));
        briefing.add(files.into_iter().map(|file| Section::of_instructions(context, file)));
        briefing
    }

    pub fn add(&mut self, sections: impl IntoIterator<Item = Section>) {
        self.sections.extend(sections);
    }

    pub fn add_part(&mut self, heading: &str, text: &str) {
        self.add((!text.trim().is_empty()).then(|| Section::new(heading, heading, text.into())));
    }

    pub fn add_memories(&mut self, memory: &Memory, message: &str, bytes: usize) {
        for (entry, line) in memory.recall(message, bytes) {
            let key = format!("{MEMORY}{:?} {}", entry.layer, entry.name);
            let Section { fingerprint, .. } = Section::new("", "", entry.body.clone());
            self.memories.insert(key.clone(), fingerprint.clone());
            self.memories.insert(format!("{key}{LISTED}"), fingerprint.clone());
            let (heading, text) = (MEMORIES.to_owned(), line.unwrap_or_default());
            self.sections.push(Section { key, heading, text, fingerprint });
        }
    }

    /// What an index of the memories makes known.
    pub fn listed(&self) -> impl Iterator<Item = (String, String)> {
        self.memories.clone().into_iter().filter(|(key, _)| key.ends_with(LISTED))
    }

    /// Whether `known` has a memory that has since been changed or forgotten.
    pub fn has_outdated(&self, known: &KnownToModel) -> bool {
        known
            .iter()
            .any(|(key, told)| key.starts_with(MEMORY) && self.memories.get(key) != Some(told))
    }

    pub fn opening(&self, lead: ToldMessage) -> Opening {
        let (told, known) = news(&self.sections, |_| None);
        Opening { system: text::paragraphs([&self.base, &told]).into(), known, lead }
    }

    /// A prompt's end can add to its opening, and cannot take back a rule or a memory.
    pub fn upholds(&self, opening: &Opening) -> bool {
        let is_there = |key: &String| self.sections.iter().any(|section| section.key == *key);
        opening.known.keys().all(is_there) && !self.has_outdated(&opening.known)
    }

    pub fn sections(&self) -> &[Section] {
        &self.sections
    }
}

/// A file of instructions may take about a third of the context.
pub fn instruction_bytes(tokens: usize) -> usize {
    tokens
}

/// The text of those `sections` whose fingerprints are not `known`, and what it makes known.
pub fn news<'a>(
    sections: impl IntoIterator<Item = &'a Section>,
    known: impl Fn(&str) -> Option<&'a String>,
) -> (String, KnownToModel) {
    let (mut due, mut told) = (Vec::new(), KnownToModel::new());
    for section in sections.into_iter().filter(|section| !section.text.trim().is_empty()) {
        let before = known(&section.key);
        if before != Some(&section.fingerprint)
            && told.insert(section.key.clone(), section.fingerprint.clone()).is_none()
        {
            due.push((section, before.is_some()));
        }
    }
    let is_one_list =
        |a: &(&Section, bool), b: &(&Section, bool)| (&a.0.heading, a.1) == (&b.0.heading, b.1);
    let lists = due.chunk_by(is_one_list).map(|list| {
        let lines: Vec<_> = list.iter().map(|(section, _)| section.text.as_str()).collect();
        match (list[0].0.heading.as_str(), list[0].1) {
            ("", _) => lines.join("\n"),
            (heading, false) => text::titled(heading, &lines.join("\n")),
            (heading, true) => {
                text::titled(&format!("{heading} (this has changed)"), &lines.join("\n"))
            }
        }
    });
    (text::paragraphs(lists), told)
}
