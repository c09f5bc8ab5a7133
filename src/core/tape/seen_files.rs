//! Which version of each file a model has seen.

use std::collections::BTreeMap;
use std::sync::Arc;

use reyn_protocol::{BuiltInTool, FilePart, FileVersion, ToolCall};

#[derive(Debug, Clone, Default)]
pub struct SeenFiles {
    /// The fingerprint of each file that it has seen whole, by its path.
    pub versions: Arc<BTreeMap<String, String>>,
    /// Of the files that it has seen in part: which version, and up to where without a gap.
    in_part: BTreeMap<String, (String, (usize, usize))>,
    /// What the last reply has read again, while it has calls left.
    unseen: Vec<FileVersion>,
}

impl SeenFiles {
    /// Parts count once they add up to the whole.
    pub(super) fn see(&mut self, FileVersion { path, fingerprint, part }: FileVersion) {
        let FilePart { start, next } = part.map_or(FilePart::WHOLE, |part| *part);
        let earlier = self.in_part.remove(&path).filter(|(own, _)| *own == fingerprint);
        let reached = earlier.map_or(FilePart::WHOLE.start, |(_, reached)| reached);
        match if start <= reached { next } else { Some(reached) } {
            Some(next) => drop(self.in_part.insert(path, (fingerprint, next.max(reached)))),
            None => drop(Arc::make_mut(&mut self.versions).insert(path, fingerprint)),
        }
    }

    pub(super) fn add_result(&mut self, call: &ToolCall, version: FileVersion) {
        if version.part.is_none() {
            self.unseen.retain(|read| read.path != version.path);
        }
        // The reply's other calls were written before the model saw what this one read.
        if call.name == BuiltInTool::ReadFile && self.versions.contains_key(&version.path) {
            self.unseen.push(version);
        } else {
            self.see(version);
        }
    }

    pub(super) fn end_round(&mut self) {
        for version in std::mem::take(&mut self.unseen) {
            self.see(version);
        }
    }

    /// Those that it has seen whole.
    pub fn all(&self) -> Vec<FileVersion> {
        let versions = (*self.versions).clone().into_iter();
        versions.map(|(path, fingerprint)| FileVersion { path, fingerprint, part: None }).collect()
    }

    /// Takes in files that the model saw before this job's own tape began.
    pub fn inherit(&mut self, versions: impl IntoIterator<Item = FileVersion>) {
        for version in versions {
            if !self.versions.contains_key(&version.path) {
                self.see(version);
            }
        }
    }
}
