//! A copy's own git folder: the user's branches, index and settings as they are now, over borrowed
//! objects. Nothing that git does there reaches the user's repository.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::exec::BORROWED;
use crate::exec::places::Git;

const COMMON: [&str; 6] = ["config", "info", "packed-refs", "refs", "reftable", "shallow"];

/// Makes `folder`, which is the `.git` at the copy's top. `shared` are hidden from git, as a rule
/// for a folder does not match a link.
pub fn make(folder: &Path, git: &Git, is_mounted: bool, shared: &[String]) -> io::Result<()> {
    for part in ["hooks", "info", "objects/info", "refs"] {
        fs::create_dir_all(folder.join(part))?;
    }
    COMMON.iter().try_for_each(|name| copy(&git.common.join(name), &folder.join(name)))?;
    for entry in fs::read_dir(&git.own)? {
        let name = entry?.file_name();
        if name == "HEAD" || name == "index" || name.as_encoded_bytes().starts_with(b"sharedindex.")
        {
            copy(&git.own.join(&name), &folder.join(name))?;
        }
    }
    if is_mounted {
        fs::create_dir(folder.join(BORROWED))?;
    } else {
        symlink(git.common.join("objects"), folder.join(BORROWED))?;
    }
    fs::write(folder.join("objects/info/alternates"), format!("../{BORROWED}\n"))?;
    let append = |name: &str, lines: &str| {
        let mut file = fs::File::options().create(true).append(true).open(folder.join(name))?;
        writeln!(file, "\n{lines}")
    };
    append("info/exclude", &shared.join("\n"))?;
    // Upkeep would be for nothing, and the settings of a submodule or a bare repository name another tree.
    let settings = fs::read_to_string(folder.join("config")).unwrap_or_default();
    let settings = settings.lines().filter(|line| !line.trim_start().starts_with("worktree "));
    fs::write(folder.join("config"), settings.collect::<Vec<_>>().join("\n"))?;
    append("config", "[core]\n\tbare = false\n\tfsmonitor = false\n[gc]\n\tauto = 0")
}

/// git may remove any of its files at any moment.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let copied = from.symlink_metadata().and_then(|found| {
        if found.is_dir() {
            fs::create_dir_all(to)?;
            let mut names = fs::read_dir(from)?.map(|entry| entry.map(|it| it.file_name()));
            names.try_for_each(|name| name.and_then(|name| copy(&from.join(&name), &to.join(name))))
        } else if found.is_file() && from.extension().is_none_or(|ending| ending != "lock") {
            fs::copy(from, to).map(drop)
        } else {
            Ok(())
        }
    });
    copied
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
