//! The chat's status lines in the operator's language. They are stored in English, and reworded only
//! where they are shown.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::{ChatEntry, Role};

/// Each line is a pattern, a tab, and what it becomes. The first that fits counts.
const JAPANESE: &str = include_str!("assets/japanese.tsv");

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Language {
    #[default]
    English,
    Japanese,
}

impl Language {
    /// From `output_language`.
    pub fn of(setting: Option<&str>) -> Self {
        let code = setting.and_then(|setting| setting.trim().split(['-', '_']).next());
        if code.is_some_and(|code| code.eq_ignore_ascii_case("ja")) {
            Self::Japanese
        } else {
            Self::English
        }
    }
}

impl ChatEntry {
    /// What people read. Others' words within a status line stay as they are.
    pub fn worded(&self, language: Language) -> Cow<'_, str> {
        static RULES: LazyLock<Vec<(Regex, String)>> = LazyLock::new(|| {
            let rule = |(pattern, wording): (&str, &str)| {
                // The label may end in an item, in brackets of its own.
                let label = r"\[[^\[\]\n]*(?:\[[^\n]*?\])?\] ";
                let pattern = Regex::new(&format!("(?s)^(?<whose>{label})?{pattern}$"));
                (pattern.expect("a valid pattern"), format!("${{whose}}{wording}"))
            };
            JAPANESE.lines().filter_map(|line| line.split_once('\t')).map(rule).collect()
        });
        let text = self.readable();
        let is_reworded =
            language == Language::Japanese && matches!(self.role, Role::Status | Role::Error);
        let rule = is_reworded.then(|| RULES.iter().find(|(pattern, _)| pattern.is_match(text)));
        rule.flatten()
            .map_or(Cow::Borrowed(text), |(pattern, wording)| pattern.replace(text, wording))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reyns_own_words_are_reworded() {
        for (role, stored, shown) in [
            (Role::Status, "[plan a] started: x completed", "[plan a] 開始: x completed"),
            (Role::Error, "[plan a] s failed: [y] paused\n$1", "[plan a] s 失敗: [y] paused\n$1"),
            (Role::Status, "[plan a] running again: 2 items of s", "[plan a] 再実行: s の 2 件"),
            (Role::Status, "[plan a s[1]] you answered: allow", "[plan a s[1]] 回答: allow"),
            (Role::Error, "[plan a] s failed: [I] started: x", "[plan a] s 失敗: [I] started: x"),
            (
                Role::Error,
                "[plan a] s failed: 4 of 12 items failed\nx",
                "[plan a] s 失敗: 12 件中 4 件\nx",
            ),
            (Role::Status, "anything else", "anything else"),
            (Role::Agent, "[plan a] paused", "[plan a] paused"),
        ] {
            let entry = ChatEntry::new(1, jiff::Timestamp::UNIX_EPOCH, role, stored.into());
            assert_eq!(entry.worded(Language::of(Some("ja-JP"))), shown);
            assert_eq!(entry.worded(Language::of(Some("jam"))), stored);
        }
    }
}
