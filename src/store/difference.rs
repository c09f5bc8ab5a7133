//! An output or an answer as its difference from the one before. A step that lists its items again
//! repeats most of its last result.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Difference {
    /// How many bytes the two share at their start.
    start: usize,
    middle: String,
    /// How many they share at their end.
    end: usize,
}

impl Difference {
    /// `None` if it would save less than half.
    pub fn between(old: &str, new: &str) -> Option<Self> {
        let shared = old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b).count();
        let start = new.floor_char_boundary(shared);
        let from_the_end = old[start..].bytes().rev().zip(new[start..].bytes().rev());
        let shared = from_the_end.take_while(|(a, b)| a == b).count();
        let middle = &new[start..new.ceil_char_boundary(new.len() - shared)];
        let end = new.len() - start - middle.len();
        (middle.len() < new.len() / 2).then(|| Self { start, middle: middle.to_owned(), end })
    }

    /// `None` if it was not made from `old`.
    pub fn applied_to(&self, old: &str) -> Option<String> {
        let end = old.get(old.len().checked_sub(self.end)?..)?;
        Some([old.get(..self.start)?, &self.middle, end].concat())
    }
}
