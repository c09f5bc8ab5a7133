//! Ranks short texts against a message with BM25, in languages with or without spaces.

use std::collections::BTreeSet;

use bm25::{Embedder, EmbedderBuilder, Scorer, Tokenizer};
use rust_stemmers::{Algorithm, Stemmer};
use unicode_segmentation::UnicodeSegmentation;

/// Only the start of a long text counts, which bounds the time that ranking takes.
const TEXT_BYTES: usize = 4096;

pub struct Ranking {
    embedder: Embedder<u32, Spaces>,
    scorer: Scorer<usize>,
}

impl Ranking {
    pub fn new(texts: impl IntoIterator<Item = String>) -> Self {
        let texts: Vec<_> = texts.into_iter().map(|text| terms(&text)).collect();
        let average = texts.iter().map(Vec::len).sum::<usize>() as f32 / texts.len().max(1) as f32;
        let embedder = EmbedderBuilder::<u32, Spaces>::with_avgdl(average).build();
        let mut scorer = Scorer::new();
        for (position, terms) in texts.iter().enumerate() {
            scorer.upsert(&position, embedder.embed(&terms.join(" ")));
        }
        Self { embedder, scorer }
    }

    /// The first `limit` of `items`, which stand in the order of the texts: best first, and then
    /// those that share no term with `message`, as it may mean them in other words.
    pub fn best<'a, T>(&self, message: &str, items: &'a [T], limit: usize) -> Vec<&'a T> {
        let query = Vec::from_iter(BTreeSet::from_iter(terms(message))).join(" ");
        let mut scored: Vec<_> = items.iter().map(|item| (0.0, item)).collect();
        for found in self.scorer.matches(&self.embedder.embed(&query)) {
            if let Some((score, _)) = scored.get_mut(found.id) {
                *score = found.score;
            }
        }
        scored.sort_by(|(a, _), (b, _)| f32::total_cmp(b, a));
        scored.into_iter().take(limit).map(|(_, item)| item).collect()
    }
}

impl std::fmt::Debug for Ranking {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Ranking")
    }
}

/// Splits what [`terms`] has made, so that each text is stemmed once.
#[derive(Default)]
struct Spaces;

impl Tokenizer for Spaces {
    fn tokenize(&self, terms: &str) -> Vec<String> {
        terms.split_whitespace().map(str::to_owned).collect()
    }
}

/// Stemmed words; in a script without spaces, each pair of characters and each ideograph.
fn terms(text: &str) -> Vec<String> {
    let text: String = text[..text.floor_char_boundary(TEXT_BYTES)].chars().map(narrow).collect();
    let text = text.to_lowercase();
    let stemmer = Stemmer::create(Algorithm::English);
    let words = text.split(|c| is_unspaced(c) || c == '_').flat_map(str::unicode_words);
    let mut terms: Vec<String> = words.map(|word| stemmer.stem(word).into_owned()).collect();
    for run in text.split(|c| !is_unspaced(c)).filter(|run| !run.is_empty()) {
        let run: Vec<char> = run.chars().collect();
        terms.extend(run.windows(2).map(String::from_iter));
        terms.extend(run.iter().filter(|&c| ('一'..='\u{9fff}').contains(c)).map(char::to_string));
    }
    terms
}

/// Thai, kana, ideographs, Hangul (whose particles join its words) and half-width katakana.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{e7f}' | '\u{3041}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{ff66}'..='\u{ff9f}')
}

/// `ＰＤＦ`, as an input method types it, to `PDF`.
fn narrow(c: char) -> char {
    if ('！'..='～').contains(&c) { char::from((u32::from(c) - 0xfee0) as u8) } else { c }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXTS: [&str; 4] =
        ["Plans a trip", "Translates invoices", "会議の議事録を作成する", "PDFから表を抽出する"];

    fn best(message: &str) -> &'static str {
        Ranking::new(TEXTS.map(String::from)).best(message, &TEXTS, 1)[0]
    }

    #[test]
    fn other_forms_of_a_word_match() {
        assert_eq!(best("translating this INVOICE"), TEXTS[1]);
    }

    #[test]
    fn japanese_matches_without_spaces() {
        assert_eq!(best("昨日の議事録をお願いします"), TEXTS[2]);
        assert_eq!(best("このＰＤＦです"), TEXTS[3]);
    }

    #[test]
    fn without_a_match_the_order_stays() {
        let ranking = Ranking::new(TEXTS.map(String::from));
        assert_eq!(ranking.best("", &TEXTS, 2), [&TEXTS[0], &TEXTS[1]]);
    }
}
