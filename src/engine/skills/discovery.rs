//! Finding `SKILL.md` files without reading them.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Collections group their skills in folders, up to this deep.
const DEPTH: usize = 5;
/// Stops the search when a link leads into something vast.
const FOLDERS: usize = 20_000;

/// Equal for two searches if the file has not changed between them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct FoundSkill {
    pub path: PathBuf,
    /// The position of the skills folder that holds it.
    pub root: usize,
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

#[derive(Debug, Default, PartialEq)]
pub struct SkillSearch {
    /// In order of root, then of path.
    pub found: Vec<FoundSkill>,
    pub problems: Vec<String>,
    visited: HashSet<(u64, u64)>,
}

impl SkillSearch {
    /// Costs two `stat` calls for each skill.
    pub fn run(roots: &[PathBuf]) -> Self {
        let mut search = Self::default();
        for (position, root) in roots.iter().enumerate() {
            search.folder(root, position, 0);
        }
        if search.visited.len() >= FOLDERS {
            search
                .problems
                .push(format!("the search for skills stopped at its limit of {FOLDERS} folders"));
        }
        search
    }

    fn folder(&mut self, dir: &Path, root: usize, depth: usize) {
        let is_new =
            |about: Metadata| about.is_dir() && self.visited.insert((about.dev(), about.ino()));
        if !fs::metadata(dir).is_ok_and(is_new)
            || (depth > 0 && self.file(dir.join("SKILL.md"), root))
        {
            return;
        }
        let mut paths: Vec<_> = match fs::read_dir(dir) {
            Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
            Err(error) => {
                return self.problems.push(format!("cannot read {}: {error}", dir.display()));
            }
        };
        paths.sort_unstable();
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.eq_ignore_ascii_case("SKILL.md") {
                if !self.file(path.clone(), root) {
                    self.problems
                        .push(format!("{}: it is not a file, or a link to none", path.display()));
                }
            } else if depth < DEPTH
                && self.visited.len() < FOLDERS
                && !name.starts_with('.')
                && name != "node_modules"
            {
                self.folder(&path, root, depth + 1);
            }
        }
    }

    fn file(&mut self, path: PathBuf, root: usize) -> bool {
        let Some(about) = fs::metadata(&path).ok().filter(Metadata::is_file) else { return false };
        // A collection may link to each of its skills from a second place.
        if self.visited.insert((about.dev(), about.ino())) {
            let changed = (about.ctime(), about.ctime_nsec());
            self.found.push(FoundSkill {
                path,
                root,
                inode: about.ino(),
                size: about.len(),
                changed,
            });
        }
        true
    }
}
