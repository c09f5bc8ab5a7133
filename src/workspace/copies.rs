//! The copies of the project, and whose each is.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::io;
use std::path::PathBuf;

use super::copy::{CopyHolder, ProjectCopy};
use super::copy_git::RefCache;
use super::history::{Author, WorkSelection};
use super::version::{FileChange, Hash};
use reyn_host::config::{cannot, remove};
use reyn_protocol::Job;

/// A copy outlasts its unit, so that the next item needs only what has changed since.
pub struct Copies {
    dir: PathBuf,
    /// By the number of its folder.
    pub open: BTreeMap<usize, ProjectCopy>,
    /// The holders of the others. Absent until the folder is first read.
    closed: Option<BTreeMap<usize, Option<CopyHolder>>>,
    /// The copy that each lease holds.
    pub lent: BTreeMap<u64, usize>,
    /// Those that could not be made ready, nor deleted.
    spoilt: BTreeSet<usize>,
    pub refs: RefCache,
}

impl Copies {
    pub fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            open: BTreeMap::new(),
            closed: None,
            lent: BTreeMap::new(),
            spoilt: BTreeSet::new(),
            refs: RefCache::default(),
        }
    }

    pub fn folder(&self, number: usize) -> PathBuf {
        self.dir.join(number.to_string())
    }

    fn closed(&mut self) -> &mut BTreeMap<usize, Option<CopyHolder>> {
        self.closed.get_or_insert_with(|| {
            let mut closed = BTreeMap::new();
            for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
                if let Some(number) = entry.file_name().to_str().and_then(|name| name.parse().ok())
                {
                    closed.insert(number, ProjectCopy::holder_in(&entry.path()));
                }
            }
            closed
        })
    }

    /// Every copy, with its holder.
    pub fn holders(&mut self) -> BTreeMap<usize, Option<&CopyHolder>> {
        self.closed();
        let closed =
            self.closed.iter().flatten().map(|(&number, holder)| (number, holder.as_ref()));
        closed
            .chain(self.open.iter().map(|(&number, copy)| (number, copy.holder.as_ref())))
            .collect()
    }

    /// The unit's own, else one that no unfinished work has used, else any that no unit owns, else a
    /// new one.
    pub fn choose(&mut self, job: &Job) -> usize {
        let taken: BTreeSet<_> = self.lent.values().chain(&self.spoilt).copied().collect();
        let unit = WorkSelection::of(job);
        let holders = self.holders();
        let rank = |holder: Option<&CopyHolder>| match holder {
            Some(holder) if holder.author.jobs[0] == *job => Some(0),
            Some(holder) if unit.includes(&holder.author.jobs[0]) => Some(1),
            None => Some(2),
            Some(holder) if !holder.owns_it => Some(3),
            Some(_) => None,
        };
        let free = holders.iter().filter(|(number, _)| !taken.contains(number));
        let best = free.filter_map(|(&number, &holder)| Some((rank(holder)?, number))).min();
        let mut numbers = 0..=holders.len() + taken.len();
        let unused = || numbers.find(|it| !holders.contains_key(it) && !taken.contains(it));
        best.map(|(_, number)| number).or_else(unused).unwrap_or_default()
    }

    /// A unit can wait for days, and hundreds can wait at once, so theirs take no memory meanwhile.
    pub fn close(&mut self, number: usize) {
        if let Some(copy) = self.open.remove(&number) {
            self.closed().insert(number, copy.holder);
        }
    }

    pub fn delete(&mut self, number: usize) -> io::Result<()> {
        self.open.remove(&number);
        self.closed().remove(&number);
        let folder = self.folder(number);
        remove(&folder)
            .map_err(cannot("delete", &folder))
            .inspect_err(|_| _ = self.spoilt.insert(number))
    }

    /// Those that are lent, or that a unit owns.
    fn in_use(&mut self) -> BTreeSet<usize> {
        let mut numbers: BTreeSet<_> = self.lent.values().copied().collect();
        for (number, holder) in self.holders() {
            if holder.is_some_and(|holder| holder.owns_it) {
                numbers.insert(number);
            }
        }
        numbers
    }

    pub fn are_in_use(&mut self) -> bool {
        !self.in_use().is_empty()
    }

    /// The work in a copy may yet change any file there, and its draft then needs the version before.
    pub fn versions_in_use(&mut self) -> HashSet<Hash> {
        let mut versions = HashSet::new();
        for number in self.in_use() {
            let logged;
            let (index, holder) = if let Some(copy) = self.open.get(&number) {
                (&copy.index, &copy.holder)
            } else {
                logged = ProjectCopy::logged(&self.folder(number));
                (&logged.0, &logged.1)
            };
            versions.extend(index.hashes());
            versions
                .extend(holder.iter().flat_map(|it| &it.by_products).flat_map(FileChange::hashes));
        }
        versions
    }

    pub fn delete_unused(&mut self, is_gone: impl Fn(&Author) -> bool) -> io::Result<()> {
        self.spoilt.clear();
        self.closed = None;
        let lent: BTreeSet<_> = self.lent.values().copied().collect();
        let mut unused = Vec::new();
        for (number, holder) in self.holders() {
            if !lent.contains(&number) && holder.is_none_or(|it| !it.owns_it || is_gone(&it.author))
            {
                unused.push(number);
            }
        }
        for number in unused {
            self.delete(number)?;
        }
        if self.are_in_use() { Ok(()) } else { remove(&self.dir) }
    }
}
