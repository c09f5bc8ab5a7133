//! A copy's own git folders: the user's branches, index and settings as they are now, over borrowed
//! objects. Nothing that git does there reaches the user's repository.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::tree::Stamp;
use reyn_exec::BORROWED;
use reyn_exec::places::GitFolders;
use reyn_host::config::folder::read_plain;

/// What worktrees share, and what each has for itself.
const COMMON: [&str; 4] = ["config", "info", "reftable", "shallow"];
const OWN: [&str; 4] = ["HEAD", "config.worktree", "index", "info"];

pub struct GitCopy<'a> {
    pub original: &'a GitFolders,
    /// The `.git` to make.
    pub folder: &'a Path,
    /// Where commands see that. Bubblewrap mounts the original in it, and else it gets a link.
    pub mounted_at: Option<PathBuf>,
    pub refs: &'a mut RefCache,
    /// By the disk's clock.
    pub now: i64,
}

impl GitCopy<'_> {
    /// `hidden` are patterns for git to ignore.
    pub fn make(mut self, hidden: &[String]) -> io::Result<()> {
        let GitFolders { own, common, .. } = self.original;
        self.make_one(own, common, Path::new(""))?;
        if self.mounted_at.is_some() {
            fs::create_dir(self.folder.join(BORROWED))?;
        } else {
            symlink(common, self.folder.join(BORROWED))?;
        }
        append(&self.folder.join("info/exclude"), &hidden.join("\n"))?;
        // The settings of a submodule or a bare repository name another tree.
        for name in ["config", "config.worktree"] {
            if let Ok(settings) = fs::read_to_string(self.folder.join(name)) {
                let lines =
                    settings.lines().filter(|line| !line.trim_start().starts_with("worktree "));
                fs::write(self.folder.join(name), lines.collect::<Vec<_>>().join("\n") + "\n")?;
            }
        }

        let mut todo = vec![PathBuf::from("modules")];
        while let Some(group) = todo.pop() {
            for entry in fs::read_dir(own.join(&group)).into_iter().flatten().flatten() {
                let (original, inside) = (entry.path(), group.join(entry.file_name()));
                if original.join("HEAD").is_file() {
                    self.make_one(&original, &original, &inside)?;
                    todo.push(inside.join("modules"));
                } else if entry.file_type()?.is_dir() {
                    todo.push(inside);
                }
            }
        }
        Ok(())
    }

    /// The repository's own folder, or that of a submodule `inside` it.
    fn make_one(&mut self, own: &Path, common: &Path, inside: &Path) -> io::Result<()> {
        let folder = self.folder.join(inside);
        for part in ["hooks", "info", "objects/info", "refs"] {
            fs::create_dir_all(folder.join(part))?;
        }
        for name in COMMON {
            copy(&common.join(name), &folder.join(name))?;
        }
        for entry in fs::read_dir(own)? {
            let name = entry?.file_name();
            if OWN.iter().any(|own| name == *own)
                || name.as_encoded_bytes().starts_with(b"sharedindex.")
            {
                copy(&own.join(&name), &folder.join(name))?;
            }
        }
        self.refs.of(common, self.now)?.write_to(&folder)?;

        let borrowed =
            Path::new(BORROWED).join(common.strip_prefix(&self.original.common).unwrap_or(inside));
        // A relative path outlasts a rename of the project, but Git LFS cannot follow one.
        let borrowed = if common.join("lfs/objects").is_dir() {
            self.mounted_at.as_deref().unwrap_or(self.folder).join(borrowed)
        } else {
            Path::new(&"../".repeat(inside.iter().count() + 1)).join(borrowed)
        };
        fs::write(
            folder.join("objects/info/alternates"),
            format!("{}\n", borrowed.join("objects").display()),
        )?;
        // Upkeep would be for nothing.
        append(
            &folder.join("config"),
            "[core]\n\tbare = false\n\tfsmonitor = false\n[gc]\n\tauto = 0\n[maintenance]\n\tauto = false",
        )
    }
}

/// Whether work has made commits in the copy's git `folder` that are not checked out. A new copy has
/// no object of its own, and its branches are all packed.
pub fn has_commits_aside(folder: &Path) -> bool {
    let objects = fs::read_dir(folder.join("objects")).into_iter().flatten().flatten();
    if !objects.into_iter().any(|entry| entry.file_name().len() == 2) {
        return false;
    }
    let head = fs::read_to_string(folder.join("HEAD")).unwrap_or_default();
    let current = folder.join(head.trim_start_matches("ref:").trim());
    let mut todo = vec![folder.join("refs/heads"), folder.join("refs/stash")];
    while let Some(path) = todo.pop() {
        if path.is_file() && path != current {
            return true;
        }
        todo.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
    }
    false
}

fn append(file: &Path, lines: &str) -> io::Result<()> {
    writeln!(File::options().create(true).append(true).open(file)?, "\n{lines}")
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

/// The refs of each repository, read once for all items, so that thousands cost a copy one file.
#[derive(Default)]
pub struct RefCache(HashMap<PathBuf, Refs>);

#[derive(Default)]
struct Refs {
    /// git changes a ref by a rename, which shows in its folder's stamp.
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    packed: String,
    /// Those that cannot be packed, such as `origin/HEAD`.
    loose: Vec<(PathBuf, Vec<u8>)>,
}

impl RefCache {
    fn of(&mut self, common: &Path, now: i64) -> io::Result<&Refs> {
        let opened = File::open(common)?;
        let refs = self.0.entry(common.to_owned()).or_default();
        let holds =
            |(path, stamp): &(PathBuf, Option<Stamp>)| Stamp::at(&opened, path).ok() == *stamp;
        if refs.stamps.is_empty() || !refs.stamps.iter().all(holds) {
            *refs = Refs::read(common, &opened, now);
        }
        Ok(refs)
    }
}

impl Refs {
    fn read(common: &Path, opened: &File, now: i64) -> Self {
        let mut refs = Self::default();
        let stamped = |path: &Path| {
            (path.to_owned(), Stamp::at(opened, path).ok().map(|it| it.trusted_at(now)))
        };
        let mut targets = BTreeMap::new();
        let mut todo = vec![PathBuf::from("refs")];
        while let Some(folder) = todo.pop() {
            refs.stamps.push(stamped(&folder));
            for entry in fs::read_dir(common.join(&folder)).into_iter().flatten().flatten() {
                let path = folder.join(entry.file_name());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    todo.push(path);
                } else if path.extension().is_none_or(|ending| ending != "lock")
                    && let Ok(content) = read_plain(&entry.path())
                {
                    let target = String::from_utf8_lossy(&content).trim().to_owned();
                    let is_id =
                        target.len() >= 40 && target.bytes().all(|byte| byte.is_ascii_hexdigit());
                    match path.to_str().filter(|name| is_id && !name.contains(char::is_whitespace))
                    {
                        Some(name) => _ = targets.insert(name.to_owned(), target),
                        None => refs.loose.push((path, content)),
                    }
                }
            }
        }
        // Last, as git packs a ref before it removes its file.
        refs.stamps.push(stamped("packed-refs".as_ref()));
        let packed = read_plain(&common.join("packed-refs")).unwrap_or_default();
        for line in String::from_utf8_lossy(&packed).lines().filter(|line| !line.starts_with('#')) {
            if let Some((target, name)) = line.split_once(' ') {
                targets.entry(name.to_owned()).or_insert_with(|| target.to_owned());
            }
        }
        // Work that pops a stash must get its own, or none.
        targets.remove("refs/stash");
        for (name, target) in targets {
            _ = writeln!(refs.packed, "{target} {name}");
        }
        refs
    }

    fn write_to(&self, folder: &Path) -> io::Result<()> {
        if !self.packed.is_empty() {
            fs::write(
                folder.join("packed-refs"),
                format!("# pack-refs with: sorted \n{}", self.packed),
            )?;
        }
        for (path, content) in &self.loose {
            fs::create_dir_all(folder.join(path).with_file_name(""))?;
            fs::write(folder.join(path), content)?;
        }
        Ok(())
    }
}
