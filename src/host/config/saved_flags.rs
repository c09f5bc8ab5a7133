//! The flags of work, kept among the user's own files so that a project cannot set them.
//!
//! Each set of flags is saved once, under a digest that its chains carry in their ids. So starting
//! work seldom writes anything here, and its flags follow a project that is moved.

use std::io;
use std::path::{Path, PathBuf};

use super::folder::read_plain;
use super::project::write_durably;
use super::{Project, User, cannot};
use reyn_protocol::text::fingerprint;
use reyn_protocol::{ChainId, Flags};

const NAME_LENGTH: usize = 10;
const NO_FLAGS: &str = "0";

impl User {
    /// Gives their name.
    pub(super) fn save_flags(&self, flags: &Flags) -> io::Result<String> {
        if *flags == Flags::default() {
            return Ok(NO_FLAGS.to_owned());
        }
        let json = serde_json::to_string(flags)?;
        let name = fingerprint(json.as_bytes())[..NAME_LENGTH].to_owned();
        let path = self.flags_file(&name);
        if !path.exists() {
            write_durably(&path, &json)?;
        }
        Ok(name)
    }

    /// `None` for work that another user, another machine or format 1 started.
    pub fn flags_of(&self, project: &Project, root: &ChainId) -> io::Result<Option<Flags>> {
        if let Some(replaced) = read(&self.replaced_file(project, root))? {
            return Ok(Some(replaced));
        }
        match root.as_ref().split('-').collect::<Vec<_>>()[..] {
            [_, NO_FLAGS, _seal] => Ok(Some(Flags::default())),
            [_, name, _seal] => read(&self.flags_file(name)),
            _ => Ok(None),
        }
    }

    pub fn replace_flags(
        &self,
        project: &Project,
        root: &ChainId,
        flags: &Flags,
    ) -> io::Result<()> {
        write_durably(&self.replaced_file(project, root), &serde_json::to_string(flags)?)
    }

    fn flags_file(&self, name: &str) -> PathBuf {
        self.data_dir().join(format!("flags/{name}.json"))
    }

    fn replaced_file(&self, project: &Project, root: &ChainId) -> PathBuf {
        self.project_dir(project).join(format!("flags/{root}.json"))
    }
}

fn read(path: &Path) -> io::Result<Option<Flags>> {
    match read_plain(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes
            .and_then(|bytes| Ok(Some(serde_json::from_slice(&bytes)?)))
            .map_err(cannot("read", path)),
    }
}
