//! How a command was started. Its work runs with this, whichever process owns the project.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt, io};

use serde::{Deserialize, Serialize};

use super::Language;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub flags: Flags,
    pub env: Env,
    /// What the command read from `flags.config`, which may be a pipe that no other process has.
    pub config_text: Option<String>,
    /// What was piped in beside its words. That is material, in which no file is named.
    pub piped: Option<String>,
    /// The device and inode of each file that it prints to, as in `reyn plan run plan.yaml > run.log`.
    pub outputs: Vec<(u64, u64)>,
    /// The folder that the command was started in. A path that is not UTF-8 has no JSON form.
    folder: OsString,
}

impl Launch {
    pub fn new(flags: Flags, env: Env, folder: PathBuf) -> Self {
        Self {
            flags,
            env,
            config_text: None,
            piped: None,
            outputs: Vec::new(),
            folder: folder.into(),
        }
    }

    pub fn of_this_process(flags: Flags) -> io::Result<Self> {
        let env: Env = env::vars_os().collect();
        let mut locales =
            ["LC_ALL", "LC_MESSAGES", "LANG"].into_iter().filter_map(|it| env.text(it));
        let locale = Language::of(locales.find(|locale| !locale.is_empty()));
        let flags = Flags { has_japanese_locale: locale == Language::Japanese, ..flags };
        let mut launch = Self::new(flags, env, env::current_dir()?);
        for stream in [io::stdout().as_fd(), io::stderr().as_fd()] {
            if let Ok(found) = stream.try_clone_to_owned().and_then(|it| File::from(it).metadata())
                && found.is_file()
            {
                launch.outputs.push((found.dev(), found.ino()));
            }
        }
        Ok(launch)
    }

    pub fn folder(&self) -> &Path {
        self.folder.as_ref()
    }
}

/// Leaves out the settings' text, which may hold keys.
impl fmt::Debug for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launch").field("folder", &self.folder).finish_non_exhaustive()
    }
}

/// What the command line adds on top of the files.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flags {
    /// An absolute path.
    pub config: Option<OsString>,
    pub model: Option<String>,
    pub api_base: Option<String>,
    /// The operator's choice with `/model`, which counts over the other two.
    pub chosen: Option<String>,
    pub unattended: Option<bool>,
    pub auto: Option<bool>,
    /// It chooses the built-in model, so work keeps the one that it began with.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_japanese_locale: bool,
}

impl Flags {
    /// Each flag that `self` has, and the others from `saved`.
    pub fn over(&self, saved: &Self) -> Self {
        let (given, saved) = (self.clone(), saved.clone());
        let names_model = given.model.is_some() || given.api_base.is_some();
        Self {
            config: given.config.or(saved.config),
            model: given.model.or(saved.model),
            api_base: given.api_base.or(saved.api_base),
            chosen: given.chosen.or(saved.chosen.filter(|_| !names_model)),
            unattended: given.unattended.or(saved.unattended),
            auto: given.auto.or(saved.auto),
            has_japanese_locale: saved.has_japanese_locale,
        }
    }
}

/// A process's environment variables. They hold keys, so they are never stored or printed.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(OsString, OsString)>", into = "Vec<(OsString, OsString)>")]
pub struct Env(Arc<BTreeMap<OsString, OsString>>);

impl Env {
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// `None` also for a value that is not UTF-8.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.to_str()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }
}

impl<N: Into<OsString>, V: Into<OsString>> FromIterator<(N, V)> for Env {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        let owned = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self(Arc::new(owned.collect()))
    }
}

impl From<Vec<(OsString, OsString)>> for Env {
    fn from(variables: Vec<(OsString, OsString)>) -> Self {
        variables.into_iter().collect()
    }
}

impl From<Env> for Vec<(OsString, OsString)> {
    fn from(env: Env) -> Self {
        Arc::unwrap_or_clone(env.0).into_iter().collect()
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
