//! The user's own files, which no project can change: settings, trust, grants and a secret.

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::UNIX_EPOCH;

use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use super::folder::read_plain;
use super::project::{create_private_dir, write_durably};
use super::{ConfigError, Node, Project, cannot, read_text};
use reyn_protocol::text::fingerprint;
use reyn_protocol::{ChainId, Env, Flags};

const SECRET_BYTES: usize = 32;
/// No chain has this id.
const OF_PROJECT: &str = "the project";

#[derive(Debug, Clone)]
pub struct User {
    pub home: PathBuf,
    data_dir: PathBuf,
    secret: Arc<OnceLock<hmac::Key>>,
}

/// `trust.json`. It holds digests because a request may hold a key.
#[derive(Serialize, Deserialize)]
struct Trust {
    project: String,
    requests: Vec<String>,
}

impl User {
    /// The user whose home folder `env` names.
    pub fn of(env: &Env) -> Result<Self, ConfigError> {
        let named = env.get("HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let home = named.or_else(std::env::home_dir).filter(|home| home.is_absolute());
        let home =
            home.ok_or_else(|| ConfigError("cannot find your home folder; set HOME".into()))?;
        Ok(Self::new(home, env.get("XDG_DATA_HOME").map(PathBuf::from)))
    }

    /// `data_home` is `$XDG_DATA_HOME`, which counts only if it is absolute.
    pub(super) fn new(home: PathBuf, data_home: Option<PathBuf>) -> Self {
        let data_home = data_home.filter(|dir| dir.is_absolute());
        let data_dir = data_home.unwrap_or_else(|| home.join(".local/share")).join("reyn");
        Self { home, data_dir, secret: Arc::default() }
    }

    /// The user's data folder.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    pub fn config_file(&self) -> PathBuf {
        self.home.join(".reyn/config.yaml")
    }

    pub(super) fn servers_file(&self) -> PathBuf {
        self.home.join(".reyn/mcp.json")
    }

    /// A chain id that only this user could have made, in this project, and that names the flags to
    /// run it with.
    pub fn new_chain(&self, project: &Project, flags: &Flags) -> io::Result<ChainId> {
        let chain = ChainId::random().marked(self.save_flags(flags)?);
        Ok(chain.marked(seals(self.secret(true)?, chain.as_ref(), project).concat()))
    }

    /// Whether `chain` came from this user's [`Self::new_chain`] in this project, and not from a
    /// cloned folder.
    pub fn started(&self, project: &Project, chain: &ChainId) -> bool {
        let parts = chain.as_ref().rsplit_once('-');
        let (Some((bare, seal)), Ok(key)) = (parts, self.secret(false)) else { return false };
        let Ok(bare) = bare.parse::<ChainId>() else { return false };
        let [of_path, of_folder] = seals(key, bare.as_ref(), project);
        seal.starts_with(&of_path) || seal.ends_with(&of_folder)
    }

    /// What stands for `value` in its mask. It is keyed, so that no guess at a value can be checked
    /// against it.
    pub(super) fn tag_of_secret(&self, value: &str) -> String {
        static FOR_THIS_PROCESS: LazyLock<hmac::Key> =
            LazyLock::new(|| hmac::Key::new(hmac::HMAC_SHA256, &fastrand::u128(..).to_le_bytes()));
        let key = self.secret(true).unwrap_or(&FOR_THIS_PROCESS);
        format!("{:012x}", tag(key, format!("mask {value}").as_bytes()) >> 16)
    }

    /// What only this user could write, and only for this project.
    pub fn seal(&self, project: &Project) -> io::Result<String> {
        Ok(seals(self.secret(true)?, OF_PROJECT, project).concat())
    }

    pub fn has_sealed(&self, project: &Project, seal: &str) -> bool {
        let Ok(key) = self.secret(false) else { return false };
        let [of_path, of_folder] = seals(key, OF_PROJECT, project);
        seal.starts_with(&of_path) || seal.ends_with(&of_folder)
    }

    /// A key of 32 bytes, which serves nothing but `purpose`.
    pub fn key_for(&self, purpose: &str, may_create: bool) -> io::Result<hmac::Tag> {
        Ok(hmac::sign(self.secret(may_create)?, format!("key for {purpose}").as_bytes()))
    }

    fn secret(&self, create: bool) -> io::Result<&hmac::Key> {
        if let Some(key) = self.secret.get() {
            return Ok(key);
        }
        let path = self.data_dir.join("secret");
        if create && !path.exists() {
            create_private_dir(&self.data_dir)?;
            create_secret(&self.data_dir, &path).map_err(cannot("write", &path))?;
        }
        let bytes = read_plain(&path).map_err(cannot("read", &path))?;
        if bytes.len() != SECRET_BYTES {
            return Err(io::Error::other(format!("{} is damaged; delete it", path.display())));
        }
        Ok(self.secret.get_or_init(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes)))
    }

    /// What is kept for one project among the user's files.
    pub fn project_dir(&self, project: &Project) -> PathBuf {
        self.data_dir.join("projects").join(fingerprint(project.root().as_os_str().as_bytes()))
    }

    /// Outside the project, where its tools would find every file again.
    pub fn copies_dir(&self, project: &Project) -> PathBuf {
        self.project_dir(project).join("copies")
    }

    /// Notes that the user made this request themselves. The project gains no trust by it.
    pub(super) fn adopt(&self, project: &Project, request: &str) -> io::Result<()> {
        write_durably(&self.project_dir(project).join("added").join(request), "")
    }

    pub(super) fn has_adopted(&self, project: &Project, request: &str) -> bool {
        self.project_dir(project).join("added").join(request).is_file()
    }

    /// Whether the user has trusted the project, and with each of these requests in view.
    pub(super) fn trusts(&self, project: &Project, requests: &[String]) -> bool {
        let saved = read_plain(&self.project_dir(project).join("trust.json")).unwrap_or_default();
        serde_json::from_slice::<Trust>(&saved)
            .is_ok_and(|trust| requests.iter().all(|request| trust.requests.contains(request)))
    }

    pub(super) fn trust(&self, project: &Project, requests: &[String]) -> io::Result<()> {
        let trust =
            Trust { project: project.root().display().to_string(), requests: requests.into() };
        let path = self.project_dir(project).join("trust.json");
        write_durably(&path, &serde_json::to_string_pretty(&trust)?)
    }

    /// Sets `model` in the user's settings to a class or `provider/name`. Every other line stays.
    pub fn save_model(&self, model: &str) -> io::Result<()> {
        // The file may be a link into a repository of dotfiles.
        let path = self.config_file().canonicalize().unwrap_or_else(|_| self.config_file());
        let old =
            if path.exists() { read_text(&path).map_err(io::Error::other)? } else { String::new() };
        let setting = format!("model: {}", serde_json::to_string(model)?);
        let mut lines: Vec<&str> = old.lines().collect();
        match lines.iter_mut().find(|line| line.starts_with("model:")) {
            Some(line) => *line = &setting,
            None => lines.push(&setting),
        }
        let new = lines.join("\n") + "\n";
        if !Node::parse(&new, "")
            .is_ok_and(|new| new.get(&["model"]).and_then(Node::text) == Some(model))
        {
            let path = path.display();
            return Err(io::Error::other(format!(
                "cannot edit {path}; set {setting} there by hand"
            )));
        }
        write_durably(&path, &new)
    }
}

/// One holds for a project that is moved, and one for a project that is restored in its place.
fn seals(key: &hmac::Key, sealed: &str, project: &Project) -> [String; 2] {
    // An inode's number is given out again, and a device's may change at each start.
    let made = project.folder().as_file().metadata().and_then(|folder| folder.created());
    let made = made.ok().and_then(|made| made.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    let folder = format!("{} {}", project.identity().1, made.as_nanos());
    [project.root().as_os_str().as_bytes(), folder.as_bytes()]
        .map(|place| format!("{:012x}", tag(key, &[sealed.as_bytes(), place].join(&b' ')) >> 16))
}

fn tag(key: &hmac::Key, bytes: &[u8]) -> u64 {
    hmac::sign(key, bytes).as_ref()[..8].iter().fold(0, |tag, &byte| tag << 8 | u64::from(byte))
}

/// Of two processes that start at once, the first one's secret stands.
fn create_secret(dir: &Path, path: &Path) -> io::Result<()> {
    let mut bytes = [0; SECRET_BYTES];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| io::Error::other("no source of randomness"))?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(&bytes)?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => fs::File::open(dir)?.sync_all(),
    }
}
