//! Which version of each file a model has seen.

use std::collections::BTreeMap;
use std::sync::Arc;

use reyn_protocol::{FilePart, FileVersion};

#[derive(Debug, Clone, Default)]
pub struct Sight {
    /// The fingerprint of each file that it has seen whole, by its path.
    pub versions: Arc<BTreeMap<String, String>>,
    /// Of the files that it has seen in part: which version, and up to where without a gap.
    in_part: BTreeMap<String, (String, (usize, usize))>,
}

impl Sight {
    /// Parts count once they add up to the whole.
    pub fn see(&mut self, FileVersion { path, fingerprint, part }: FileVersion) {
        let FilePart { start, next } = part.map_or(FilePart::WHOLE, |part| *part);
        let earlier = self.in_part.remove(&path).filter(|(own, _)| *own == fingerprint);
        let reached = earlier.map_or(FilePart::WHOLE.start, |(_, reached)| reached);
        match if start <= reached { next } else { Some(reached) } {
            Some(next) => drop(self.in_part.insert(path, (fingerprint, next.max(reached)))),
            None => drop(Arc::make_mut(&mut self.versions).insert(path, fingerprint)),
        }
    }

    pub fn inherit(&mut self, versions: impl IntoIterator<Item = FileVersion>) {
        for version in versions {
            if !self.versions.contains_key(&version.path) {
                self.see(version);
            }
        }
    }
}
