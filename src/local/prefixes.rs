//! Sequences already computed, so that a prompt costs only what is new in it.

use std::collections::{HashSet, VecDeque};

use super::attention::{PAGE, Sequence};

/// Room for the router's prompts and a few steps: 0.8 GB with the default model.
const POSITIONS: usize = 4096;

#[derive(Default)]
pub struct Prefixes {
    /// The most recently used is last.
    sequences: VecDeque<Sequence>,
}

impl Prefixes {
    /// The longest known start of `prompt`. The last token is left, as its result is not kept.
    pub fn longest(&self, prompt: &[u32]) -> Sequence {
        let prompt = &prompt[..prompt.len().saturating_sub(1)];
        let shared = |known: &Sequence| {
            known.tokens().iter().zip(prompt).take_while(|(known, new)| known == new).count()
        };
        let best = self.sequences.iter().max_by_key(|known| shared(known));
        best.map(|known| known.prefix(shared(known))).unwrap_or_default()
    }

    pub fn keep(&mut self, sequence: &Sequence) {
        self.sequences.retain(|known| !sequence.tokens().starts_with(known.tokens()));
        self.sequences.push_back(sequence.clone());
        while self.sequences.len() > 1 && self.pages() * PAGE > POSITIONS {
            self.sequences.pop_front();
        }
    }

    fn pages(&self) -> usize {
        self.sequences.iter().flat_map(Sequence::page_ids).collect::<HashSet<_>>().len()
    }
}
