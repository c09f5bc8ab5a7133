//! What the files that a step's items name held when the step made its list.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Archive, versioned};
use reyn_host::config::Project;
use reyn_protocol::{PlanId, StepId};

#[derive(Debug, Serialize, Deserialize)]
pub struct NamedFiles {
    pub seen: Timestamp,
    /// A hash of each, by its name in the item. A name that is absent had no file.
    pub hashes: BTreeMap<String, String>,
}

impl Archive {
    /// As of the last list that the step made in an attempt up to `attempt`.
    pub fn named_files(&self, plan: &PlanId, step: &StepId, attempt: u32) -> Option<NamedFiles> {
        let last = self.listings(plan, step).into_iter().filter(|&own| own <= attempt).max()?;
        let path = self.listings_dir(plan, step).join(format!("{last}.json"));
        versioned::read_current(self.layout(), &path).ok()
    }

    /// Those of the list in `recorded`, the last attempt that has one, stay until the new list is
    /// recorded too. Older ones go.
    pub fn keep_named_files(
        &self,
        (plan, step): (&PlanId, &StepId),
        attempt: u32,
        recorded: u32,
        files: &NamedFiles,
    ) -> io::Result<()> {
        let project = self.layout().project();
        let dir = self.listings_dir(plan, step);
        let stored = self.listings(plan, step);
        project.write(&dir.join(format!("{attempt}.json")), &serde_json::to_string(files)?)?;
        let needed = stored.iter().copied().filter(|&own| own <= recorded).max();
        let folder = project.folder().enter(Project::within(&dir))?;
        for old in stored {
            if old != attempt && Some(old) != needed {
                folder.remove(format!("{old}.json").as_ref())?;
            }
        }
        Ok(())
    }

    /// The attempts that have a file.
    fn listings(&self, plan: &PlanId, step: &StepId) -> Vec<u32> {
        let names = self.layout().list(&self.listings_dir(plan, step)).unwrap_or_default();
        let names = names.iter().filter_map(|(name, _)| name.to_str()?.strip_suffix(".json"));
        names.filter_map(|attempt| attempt.parse().ok()).collect()
    }

    fn listings_dir(&self, plan: &PlanId, step: &StepId) -> PathBuf {
        self.layout().outputs_dir(plan.as_ref()).join(format!("listed-{step}"))
    }
}
