//! What `permissions.web: guarded` asks about: whether a job has seen anything that it could give
//! away in an address, and which addresses it did not make up itself.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use url::{Position, Url};

use super::{Child, TapeEntry};
use reyn_protocol::{Choice, ExposureRecord, Text, ToldMessage, Tool, ToolEffect, text};

#[derive(Debug, Clone, Default)]
pub struct Exposure {
    pub has_seen_project: bool,
    /// What the operator, a plan, a search or a page has said. It is searched for addresses only when
    /// one is in doubt, which most jobs never come to.
    sources: Vec<Text>,
    /// From before a compaction, or from the job that started this one.
    records: Vec<Arc<ExposureRecord>>,
}

impl Exposure {
    pub fn add_source(&mut self, source: Text) {
        self.sources.push(source);
    }

    /// Without a record, nothing says that the project was not seen.
    pub fn add_record(&mut self, record: Option<Arc<ExposureRecord>>) {
        self.has_seen_project |= record.as_ref().is_none_or(|it| it.has_seen_project);
        self.records.extend(record);
    }

    pub fn merge(&mut self, other: &Self) {
        self.has_seen_project |= other.has_seen_project;
        self.sources.extend_from_slice(&other.sources);
        self.records.extend_from_slice(&other.records);
    }

    /// Attached files count as seen.
    pub fn add_told(&mut self, told: &ToldMessage) {
        self.has_seen_project |= !told.versions.is_empty() || !told.parts.is_empty();
    }

    pub fn add(&mut self, entry: &TapeEntry) {
        match entry {
            TapeEntry::Said { text } | TapeEntry::ResultReplaced { text } => {
                self.add_source(text.clone());
            }
            TapeEntry::Answer(answer) if answer.choice != Choice::Done => {
                self.add_source(answer.text.clone());
            }
            TapeEntry::Told(told) => self.add_told(told),
            TapeEntry::Compacted { exposure, .. } => self.add_record(exposure.clone()),
            TapeEntry::Intent { tool, .. } => self.has_seen_project |= Tool::shows_project(tool),
            // An error repeats the address that the model wrote.
            TapeEntry::Result { tool, result, .. } if !result.is_error => {
                self.has_seen_project |= Tool::shows_project(tool);
                if Tool::has_effect(tool, ToolEffect::ReachesWeb) {
                    self.add_source(result.output.clone());
                }
            }
            TapeEntry::Child { child: Child::Agent(_), .. }
            | TapeEntry::Child { result: Some(_), .. } => {
                self.has_seen_project = true;
            }
            _ => {}
        }
    }

    pub fn was_given(&self, address: &Url) -> bool {
        let wanted = fingerprint(address);
        self.records.iter().any(|record| record.addresses.contains(&wanted))
            || self.sources.iter().rev().any(|source| addresses_in(source).contains(&wanted))
    }

    pub fn record(&self) -> Arc<ExposureRecord> {
        let recorded = self.records.iter().flat_map(|record| record.addresses.iter().cloned());
        let addresses =
            recorded.chain(self.sources.iter().flat_map(|it| addresses_in(it))).collect();
        Arc::new(ExposureRecord { has_seen_project: self.has_seen_project, addresses })
    }
}

/// A fragment is never sent, and neither the scheme nor a last slash can carry anything away.
fn fingerprint(address: &Url) -> String {
    let sent = address[Position::BeforeHost..Position::AfterQuery].trim_end_matches('/');
    text::fingerprint(sent.as_bytes())[..16].to_owned()
}

/// The fingerprint of each way to read each address, as prose does not say where one ends.
fn addresses_in(text: &str) -> BTreeSet<String> {
    const MOST_ADDRESSES: usize = 20_000;
    const MOST_ENDS: usize = 4;
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        let start = r"(?i-u:https?)://|[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+|localhost";
        Regex::new(&format!(r#"(?:{start})[^\s<>"`\]]*"#)).expect("a valid pattern")
    });
    let mut found = BTreeSet::new();
    for word in ADDRESS.find_iter(text).take(MOST_ADDRESSES).map(|word| word.as_str()) {
        let brackets = word.match_indices([')', '\'', '）', '」', '、', '。']).map(|(at, _)| at);
        let ends = brackets.take(MOST_ENDS).chain(word.find(|c: char| !c.is_ascii()));
        for end in ends.chain([word.len()]) {
            let whole = &word[..end];
            for reading in [whole, whole.trim_end_matches(['.', ',', ';', ':', '!', '?', '*'])] {
                let has_scheme =
                    reading.to_ascii_lowercase().starts_with("http") && reading.contains("://");
                let scheme = if has_scheme { "" } else { "https://" };
                found.extend(
                    Url::parse(&format!("{scheme}{reading}")).ok().map(|url| fingerprint(&url)),
                );
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_given_only_as_it_was_written() {
        let mut exposure = Exposure::default();
        exposure.add_source(
            "See [a.example](https://b.example/A_(x)), docs.example/guide. \
             https://c.example/?q=1を読んで"
                .into(),
        );
        let is_given = |address: &str| exposure.was_given(&address.parse().unwrap());
        assert!(is_given("https://b.example/A_(x)#top"));
        assert!(is_given("https://docs.example/guide/"));
        assert!(is_given("https://c.example/?q=1"));
        assert!(!is_given("https://c.example/?q=12"));
        assert!(!is_given("https://docs.example/guide/more"));
        assert!(!is_given("https://more.docs.example/guide"));
    }
}
