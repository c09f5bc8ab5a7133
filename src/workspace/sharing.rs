//! How a copy gets what it shares with the project: a place for a mount, or else links.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use reyn_exec::SCRATCH_IN_DEPENDENCIES;
use reyn_host::config::remove;

pub struct Sharing<'a> {
    /// The roots of the project and of its copy.
    pub project: &'a Path,
    pub copy: &'a Path,
    pub is_mounted: bool,
}

impl Sharing<'_> {
    pub fn share(&self, path: &Path, is_folder: bool) -> io::Result<()> {
        let (original, target) = (self.project.join(path), self.copy.join(path));
        remove(&target)?;
        match (self.is_mounted, is_folder) {
            (true, true) => fs::create_dir(target),
            (true, false) => File::create_new(target).map(drop),
            (false, true) if path.ends_with("node_modules") => self.link_packages(path),
            (false, _) => symlink(original, target),
        }
    }

    /// A real folder with a link for each package. So tools can keep their scratch files there, and
    /// a package of the project's own workspace is the copy's, and not the original.
    fn link_packages(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir(self.copy.join(folder))?;
        for entry in fs::read_dir(self.project.join(folder))? {
            let entry = entry?;
            let name = entry.file_name();
            let is_group = name.as_encoded_bytes().starts_with(b"@") || name == ".bin";
            let kind = entry.file_type()?;
            if SCRATCH_IN_DEPENDENCIES.iter().any(|scratch| name == *scratch) {
                continue;
            }
            if is_group && kind.is_dir() {
                self.link_packages(&folder.join(name))?;
                continue;
            }
            let mut source = entry.path();
            if kind.is_symlink()
                && let Ok(real) = source.canonicalize()
                && let Ok(inside) = real.strip_prefix(self.project)
                && !inside.iter().any(|part| part == "node_modules")
            {
                source = self.copy.join(inside);
            }
            symlink(source, self.copy.join(folder).join(name))?;
        }
        Ok(())
    }
}
