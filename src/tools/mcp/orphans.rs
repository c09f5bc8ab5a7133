//! Ending the servers of a reyn that was killed. Most exit when their input closes, but not all.
//!
//! Each server has a record, which is locked for as long as the process that started it lives.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::end_orphan;
use reyn_host::config::{Config, Project, hold_lock};
use reyn_protocol::ProcessGroup;

/// Dropping it removes it.
pub struct ProcessRecord {
    path: PathBuf,
    _locked: File,
}

impl ProcessRecord {
    pub fn of(group: &ProcessGroup, project: &Project, folder: &Path) -> io::Result<Self> {
        let name = format!("{}{:016x}", prefix(project), fastrand::u64(..));
        let path = folder.join("running").join(name);
        let mut file = hold_lock(&path)?;
        let written = file.write_all(&serde_json::to_vec(group)?);
        let record = Self { path, _locked: file };
        written.map(|()| record)
    }
}

impl Drop for ProcessRecord {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

pub fn end_all(config: &Config) {
    let prefix = prefix(&config.project);
    let records = fs::read_dir(super::folder(config).join("running"));
    for record in records.into_iter().flatten().flatten() {
        // One that is still empty is about to be locked.
        if record.file_name().to_string_lossy().starts_with(&prefix)
            && record.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::open(record.path())
            && file.try_lock().is_ok()
            && let Ok(group) = serde_json::from_reader(io::BufReader::new(&file))
        {
            end_orphan(&group, &config.project);
            _ = fs::remove_file(record.path());
        }
    }
}

fn prefix(project: &Project) -> String {
    let (device, inode) = project.identity();
    format!("{device}-{inode}-")
}
