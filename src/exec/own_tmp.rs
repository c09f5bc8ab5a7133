//! The `/tmp` of an approved command in isolated work.
//!
//! Items that all write `/tmp/new` would read each other's file, so each has a `/tmp` of its own. What
//! a command is meant to find in the real one is shown inside that.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{ShellCommand, environment};
use reyn_host::config::Config;

pub const TMP: &str = "/tmp";

/// The entries of the real `/tmp` that the command or its environment names, and servers' sockets.
pub(super) fn still_shown(command: &ShellCommand, config: &Config) -> BTreeSet<PathBuf> {
    static ENTRY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?-u)/tmp/[^/\s"'`:;,|&<>()]+"#).expect("a valid pattern"));
    let root = config.project.root();
    let mut texts = vec![command.line.as_ref(), root.as_os_str(), config.user.home.as_os_str()];
    texts.extend(command.variables.iter().map(|(_, value)| value.as_os_str()));
    texts.extend(environment::of_commands(config).map(|(_, value)| value));

    let mut shown = BTreeSet::from([Path::new(TMP).join(".X11-unix")]);
    for text in texts {
        let named = ENTRY.find_iter(text.as_bytes());
        shown.extend(named.map(|found| PathBuf::from(OsStr::from_bytes(found.as_bytes()))));
        // A whole value may be a path with spaces in it.
        if Path::new(text).starts_with(TMP) {
            shown.insert(Path::new(text).iter().take(3).collect());
        }
    }
    for entry in fs::read_dir(TMP).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_socket()) {
            shown.insert(entry.path());
        }
    }
    shown.retain(|path| path != Path::new(TMP) && path.file_name().is_some() && path.exists());
    shown
}
