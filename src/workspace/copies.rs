//! The copies of the project, and which of them are lent.

use super::copy::Copy;
use crate::config::{cannot, remove};
use crate::protocol::Job;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::PathBuf;

/// A copy outlasts its work, so that the next item needs only what has changed since.
pub struct Copies {
    pub(super) dir: PathBuf,
    /// By the number of its folder.
    pub(super) open: BTreeMap<usize, Copy>,
    /// The copy that each lease holds.
    pub(super) lent: BTreeMap<u64, usize>,
    /// Those that could not be made ready.
    pub(super) spoilt: BTreeSet<usize>,
}

impl Copies {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, open: BTreeMap::new(), lent: BTreeMap::new(), spoilt: BTreeSet::new() }
    }

    pub fn is_free(&self, number: usize) -> bool {
        !self.spoilt.contains(&number) && !self.lent.values().any(|&lent| lent == number)
    }

    /// The job's own, else one that no unfinished work has used, else any.
    pub fn choose(&self, job: &Job) -> usize {
        let free = self.open.iter().filter(|(number, _)| self.is_free(**number));
        let rank = |copy: &Copy| {
            copy.holder.as_ref().map_or(1, |it| if it.author.jobs[0] == *job { 0 } else { 2 })
        };
        let unopened =
            || (0..=self.lent.len() + self.spoilt.len()).find(|&number| self.is_free(number));
        let best = free.min_by_key(|(_, copy)| rank(copy)).map(|(number, _)| *number);
        best.or_else(unopened).unwrap_or_default()
    }

    pub fn on_disk(&self) -> Vec<usize> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn folder(&self, number: usize) -> PathBuf {
        self.dir.join(number.to_string())
    }

    pub fn delete_unused(&mut self) -> io::Result<()> {
        self.spoilt.clear();
        for number in self.on_disk() {
            if self.is_free(number) {
                self.open.remove(&number);
                let folder = self.folder(number);
                remove(&folder).map_err(cannot("delete", &folder))?;
            }
        }
        if self.lent.is_empty() { remove(&self.dir) } else { Ok(()) }
    }
}
