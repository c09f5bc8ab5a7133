//! The projects in which this user has an engine. A crash leaves its entry, so ask the project.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use super::project::create_private_dir;
use super::{Project, User};

impl User {
    /// No work depends on the list, so none fails for want of it.
    pub fn list_engine(&self, project: &Project) {
        let written = create_private_dir(&self.engines_dir()).and_then(|()| {
            fs::write(self.engine_file(project), project.root().as_os_str().as_bytes())
        });
        if let Err(error) = written {
            tracing::warn!("`reyn status --all` will not show this engine: {error}");
        }
    }

    pub fn unlist_engine(&self, project: &Project) {
        let _ = fs::remove_file(self.engine_file(project));
    }

    pub fn listed_engines(&self) -> Vec<Project> {
        let entries = fs::read_dir(self.engines_dir()).into_iter().flatten().flatten();
        let open = |entry: fs::DirEntry| {
            let root =
                PathBuf::from(OsString::from_vec(super::folder::read_plain(&entry.path()).ok()?));
            Project::at(&root).ok().filter(|project| self.engine_file(project) == entry.path())
        };
        let mut projects: Vec<_> = entries.filter_map(open).collect();
        projects.sort_by_key(Project::root);
        projects
    }

    fn engines_dir(&self) -> PathBuf {
        self.data_dir().join("engines")
    }

    fn engine_file(&self, project: &Project) -> PathBuf {
        let (device, inode) = project.identity();
        self.engines_dir().join(format!("{device}-{inode}"))
    }
}
