//! What the prompts of steps and replies have in common.

use std::fmt::Write;

use crate::agents::Roster;
use crate::config::Config;
use crate::llm::ToolSpec;
use crate::protocol::text::shorten;
use crate::protocol::{AgentName, Refusal, Text};
use crate::{skills, tools};

/// A prompt made of titled parts. Empty parts are left out.
#[derive(Default)]
pub struct Prompt(String);

impl Prompt {
    /// What never changes comes first, so that a model can reuse its cache.
    pub fn system(opening: &str, config: &Config) -> Self {
        let mut prompt = Self(opening.trim_end().to_owned());
        match &config.settings.output_language {
            Some(language) => prompt.text(&format!("Always write in this language: {language}.")),
            None => prompt.0.push_str(" Write in the language of the request."),
        }
        prompt.part("Project instructions", &skills::project_instructions(config));
        prompt
    }

    pub fn for_agent(opening: &str, config: &Config, agent: &AgentName) -> Result<Self, Refusal> {
        let mut prompt = Self::system(opening, config);
        prompt.part("Your role", &Roster::load(&config.project).get(agent.as_ref())?.role);
        Ok(prompt)
    }

    pub fn text(&mut self, text: &str) {
        if !text.trim().is_empty() {
            self.0.push_str(if self.0.is_empty() { "" } else { "\n\n" });
            self.0.push_str(text);
        }
    }

    pub fn part(&mut self, title: &str, text: &str) {
        if !text.trim().is_empty() {
            self.text(title);
            let _ = write!(self.0, ":\n{text}");
        }
    }

    /// Small models invent paths and dates unless they are told the real ones.
    pub fn surroundings(&mut self, offered: &[ToolSpec], config: &Config) {
        const FILES_SHOWN: usize = 30;
        let offers =
            |names: &[&str]| offered.iter().any(|tool| names.contains(&tool.name.as_str()));
        if offers(&["read_file", "edit_file", "write_file"]) {
            let files = tools::project_files(config, FILES_SHOWN).join("\n");
            self.part("Some of the files here", &files);
        }
        if offers(&["web_search", "web_fetch"]) {
            self.text(&format!("Today is {}.", jiff::ZonedDateTime::now().date()));
        }
    }
}

impl From<Prompt> for Text {
    fn from(prompt: Prompt) -> Self {
        prompt.0.into()
    }
}

/// Shortens the longest of `texts` until together they fit in `bytes`, so that none is left out.
pub fn share_out(texts: &[Text], bytes: usize) -> Vec<Text> {
    let mut lengths: Vec<usize> = texts.iter().map(|text| text.len()).collect();
    lengths.sort_unstable();
    let (mut left, mut longest) = (bytes, usize::MAX);
    for (fitted, length) in lengths.iter().enumerate() {
        let share = left / (lengths.len() - fitted);
        if *length > share {
            longest = share;
            break;
        }
        left -= length;
    }
    let mut texts = texts.to_vec();
    texts.iter_mut().for_each(|text| shorten(text, longest));
    texts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_longest_texts_are_shortened() {
        let texts: Vec<Text> = vec!["語".repeat(100).into(), "short".into(), "b".repeat(50).into()];
        let fitted = share_out(&texts, 255);
        assert_eq!(fitted[1..], texts[1..]);
        assert!(
            fitted[0].len() <= 200 && fitted[0].ends_with('語') && fitted[0].contains("300 bytes")
        );
        assert_eq!(share_out(&texts, 355), texts);
    }
}
