//! `.reyn/removed/`: files that reyn took out of the project and that may be the user's. Nothing
//! deletes them but the user.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use jiff::Timestamp;
use rustix::fs::OFlags;

use super::name::ProjectPath;
use super::version::FileMode;
use reyn_host::config::{Project, cannot};

/// One folder of it, which is made when it gets its first file.
pub struct Removed {
    project: Project,
    /// From the project's root.
    pub folder: PathBuf,
    pub is_used: bool,
}

impl Removed {
    pub fn new(project: &Project) -> Self {
        let time = Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f");
        Self {
            project: project.clone(),
            folder: format!(".reyn/removed/{time}").into(),
            is_used: false,
        }
    }

    /// Durable on return. It takes the place of an earlier file of that name.
    pub fn keep(&mut self, path: &ProjectPath, mode: FileMode, content: &[u8]) -> io::Result<()> {
        let (above, name) = path.split();
        let keep = || {
            self.project.create_dir()?;
            let above = self.folder.join(above.path());
            let above = self.project.folder().create(&above, |grown, _| grown.sync())?;
            above.remove(name.path().as_os_str())?;
            if mode.is_link() {
                rustix::fs::symlinkat(content, above.as_file(), name.path())?;
            } else {
                let mut file =
                    above.file(name.path().as_os_str(), OFlags::CREATE | OFlags::EXCL)?;
                file.write_all(content)?;
                file.set_permissions(Permissions::from_mode(mode.permissions() & 0o777))?;
                file.sync_all()?;
            }
            above.sync()
        };
        keep().map_err(cannot("write", &self.folder.join(path.path())))?;
        self.is_used = true;
        Ok(())
    }
}
