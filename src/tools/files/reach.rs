//! Where a path really leads, and what a tool may do there.
//!
//! Every rule is applied to the path with its links and `..` resolved, and that path is the one
//! that is shown, granted and opened. Isolated work has the same paths, which open in its copy.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::walk;
use crate::{Caution, Fallible};
use reyn_exec::Isolation;
use reyn_host::config::secrets::{Masks, Secrets, is_key_file};
use reyn_host::config::{Config, Project};
use reyn_protocol::text::{self, composed};

const OUTSIDE: &str = "This is outside the project.";
const SECRET: &str = "This file may hold keys or passwords.";
/// How many of the project's files a name that is not found is compared with.
pub const COMPARED: usize = 5000;

/// What one call can get at without asking, with the project where it was when this was made.
#[derive(Clone)]
pub struct FileAccess {
    config: Arc<Config>,
    root: PathBuf,
    readable: Vec<PathBuf>,
    settings_files: Vec<PathBuf>,
    key_places: Vec<PathBuf>,
    isolation: Option<Arc<Isolation>>,
}

#[derive(Clone)]
pub struct TargetPath {
    pub path: PathBuf,
    /// Relative to the project if it is inside, else absolute.
    pub shown: String,
    pub caution: Option<Caution>,
    project: Project,
    /// Where the project was when `path` was resolved.
    root: PathBuf,
}

impl FileAccess {
    pub fn new(
        config: Arc<Config>,
        readable: &[PathBuf],
        isolation: Option<Arc<Isolation>>,
    ) -> Self {
        let root = config.project.root();
        // The project may have been renamed since its settings and skills were read.
        let in_project = config.files.iter().find(|file| file.ends_with(".mcp.json"));
        let loaded_at = in_project.and_then(|file| file.parent()).unwrap_or(&root);
        let resolved = |paths: &[PathBuf]| {
            paths.iter().flat_map(|path| resolve(&moved(path, loaded_at, &root), None)).collect()
        };
        let key_places = resolved(&config.user.key_places().collect::<Vec<_>>());
        Self {
            readable: resolved(readable),
            settings_files: resolved(&config.files),
            key_places,
            root,
            config,
            isolation,
        }
    }

    /// For work that runs some time after its call was checked.
    pub fn renewed(self) -> Self {
        Self::new(self.config, &self.readable, self.isolation)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn physical(&self, seen: &Path) -> PathBuf {
        self.isolation.as_ref().map_or_else(|| seen.to_owned(), |copy| copy.physical(seen))
    }

    fn seen(&self, physical: &Path) -> PathBuf {
        self.isolation.as_ref().map_or_else(|| physical.to_owned(), |copy| copy.seen(physical))
    }

    pub fn to_read(&self, given: &str) -> Fallible<TargetPath> {
        self.find(given)?.ok_or_else(|| self.absence(given))
    }

    pub fn existing(&self, given: &str) -> Option<TargetPath> {
        self.find(given).ok()?
    }

    /// As the operator means it: from the folder that reyn was started in, or else the project's.
    pub fn typed(&self, given: &str, suits: fn(&Path) -> bool) -> Option<TargetPath> {
        let bases = [self.config.launch.folder(), self.root()];
        let mut places = bases.into_iter().flat_map(|base| self.locate(base, given));
        let (named, path) = places.find(|(_, path)| suits(path))?;
        Some(self.target(&named, &path, false))
    }

    /// A relative path that the project lacks is tried in each readable folder, because skills name
    /// their bundled files that way.
    fn find(&self, given: &str) -> Fallible<Option<TargetPath>> {
        let bases = [self.root()].into_iter().chain(self.readable.iter().map(PathBuf::as_path));
        for base in bases {
            let (named, path) = self.locate(base, given)?;
            if self.physical(&path).exists() {
                let is_readable = self.readable.iter().any(|folder| path.starts_with(folder));
                return Ok(Some(self.target(&named, &path, is_readable)));
            }
        }
        Ok(None)
    }

    pub fn to_write(&self, given: &str) -> Fallible<TargetPath> {
        let (named, path) = self.locate(self.root(), given)?;
        if self.is_protected(&path) {
            return Err(format!(
                "changing {given} is refused: file tools never change .reyn/, .git/ or reyn's \
                 own configuration"
            ));
        }
        if self.isolation.is_some() && path.starts_with(self.root()) && self.physical(&path) == path
        {
            return Err(format!("{given} is shared with the project, and read-only in this step"));
        }
        if !path.starts_with(self.root()) && !path.parent().is_some_and(Path::exists) {
            return Err(format!(
                "{given} is outside the project, in a folder that does not exist. Use a path \
                 relative to the project folder, such as {}",
                path.file_name().unwrap_or_default().display()
            ));
        }
        Ok(self.target(&named, &path, false))
    }

    /// Whether a file's text must be kept from the model unless the operator agrees.
    pub fn is_secret(&self, path: &Path) -> bool {
        let path = &self.seen(path);
        let name = lowercase(path.file_name().unwrap_or_default());
        let is_private_settings =
            name != "reyn.yaml" && self.settings_files.iter().any(|file| file == path);
        is_private_settings
            || self.key_places.iter().any(|place| path.starts_with(place))
            || is_key_file(&self.physical(path))
    }

    /// The masks for `text`, which is in the file or folder at `path`. Blocks.
    pub fn masks(&self, path: &Path, text: &[u8]) -> Arc<Masks> {
        if self.is_secret(path) {
            self.config.secrets.learn_from(path);
        }
        let copy = self.isolation.as_ref().map(|own| own.copy.root());
        self.config.secrets.masks(text, copy.as_deref())
    }

    pub fn secrets(&self) -> &Secrets {
        &self.config.secrets
    }

    /// Where no scan looks, and which are likely to be on the disks of the project and its copies.
    pub fn own_folders(&self) -> [PathBuf; 2] {
        let Config { project, user, .. } = &*self.config;
        [project.dir(), user.project_dir(project)]
    }

    /// From the project's root if it is inside, else absolute.
    pub fn in_project(&self, path: &Path) -> PathBuf {
        let path = self.seen(path);
        path.strip_prefix(self.root()).unwrap_or(&path).to_owned()
    }

    pub fn show(&self, path: &Path) -> String {
        let path = self.in_project(path);
        if path.as_os_str().is_empty() { ".".to_owned() } else { path.display().to_string() }
    }

    /// The path as it was named, and where it leads.
    fn locate(&self, base: &Path, given: &str) -> Fallible<(PathBuf, PathBuf)> {
        if given.len() > 4096 || given.contains(char::is_control) {
            return Err(format!("{:?} is not a usable path", text::one_line(given, 80)));
        }
        let named = match Path::new(given).strip_prefix("~") {
            Ok(rest) => self.config.user.home.join(rest),
            Err(_) => self.seen(&base.join(given)),
        };
        let path = resolve(&named, self.isolation.as_deref())
            .map_err(|error| format!("cannot follow {given}: {error}"))?;
        Ok((named, path))
    }

    fn target(&self, named: &Path, path: &Path, is_readable: bool) -> TargetPath {
        let caution = if !is_readable && !path.starts_with(self.root()) {
            Some(Caution(OUTSIDE))
        } else if !self.physical(path).is_dir() && (self.is_secret(named) || self.is_secret(path)) {
            Some(Caution(SECRET))
        } else {
            None
        };
        let (shown, physical) = (self.show(path), self.physical(path));
        let (project, root) = match self.isolation.as_ref().filter(|_| physical != path) {
            Some(own) => (own.copy.clone(), own.copy.root()),
            None => (self.config.project.clone(), self.root.clone()),
        };
        TargetPath { shown, path: physical, caution, project, root }
    }

    /// Names are compared without case, as many file systems do.
    fn is_protected(&self, path: &Path) -> bool {
        const NAMES: [&str; 5] = [".git", ".reyn", "reyn.yaml", "reyn.local.yaml", ".mcp.json"];
        let mut parts = path.strip_prefix(self.root()).unwrap_or(path).iter();
        // Any of these may be a link to somewhere with an innocent name.
        let places = NAMES.iter().map(|name| self.root().join(name));
        let places = places.chain([self.config.user.data_dir().to_owned()]);
        parts.any(|part| NAMES.contains(&lowercase(part).as_str()))
            || self.settings_files.iter().any(|file| file == path)
            || places.flat_map(|place| resolve(&place, None)).any(|place| path.starts_with(place))
    }

    /// Models invent paths, and do better once they are told what there is.
    pub fn absence(&self, given: &str) -> String {
        let files = walk::project_files(&self.config, COMPARED);
        let alike = alike(&files, given, 0.7);
        let hint = if alike.is_empty() {
            let path = self.locate(self.root(), given).map(|found| found.1).unwrap_or_default();
            let mut inside = path.ancestors().take_while(|folder| folder.starts_with(self.root()));
            let nearest =
                inside.find(|folder| self.physical(folder).is_dir()).unwrap_or(self.root());
            let names =
                walk::entries(&self.physical(nearest)).take(40).map(|entry| walk::listed(&entry));
            let folder = if nearest == self.root() { "It".to_owned() } else { self.show(nearest) };
            format!("{folder} holds: {}", text::list(names))
        } else {
            format!("Did you mean {}?", text::list(alike))
        };
        format!("{given} does not exist. Paths are relative to the project folder. {hint}")
    }
}

/// A few of `paths` whose file names are like that of `given`, the likeliest first.
pub fn alike<'a>(paths: &'a [String], given: &str, least: f64) -> Vec<&'a String> {
    let name_of = |path: &str| {
        composed(&lowercase(Path::new(path).file_name().unwrap_or_default())).into_owned()
    };
    let (wanted, likeness) = (name_of(given), strsim::normalized_damerau_levenshtein);
    let scored = paths.iter().map(|path| (likeness(&name_of(path), &wanted), path));
    let is_misplaced = paths.iter().any(|path| name_of(path) == wanted);
    let close = scored.filter(|found| if is_misplaced { found.0 >= 1.0 } else { found.0 > least });
    let mut close: Vec<_> =
        close.map(|(name, path)| (name + likeness(path, given), path)).collect();
    close.sort_by(|a, b| b.0.total_cmp(&a.0));
    close.into_iter().take(5).map(|found| found.1).collect()
}

/// What its folder holds under another spelling of the name, if nothing is at `path` itself.
fn twin(path: &Path) -> Option<OsString> {
    let name = path.file_name()?.to_str().filter(|name| !name.is_ascii()).map(composed)?;
    fs::symlink_metadata(path).err()?;
    let mut entries = fs::read_dir(path.parent()?).ok()?.flatten();
    let is_same =
        |entry: &fs::DirEntry| entry.file_name().to_str().map(composed).as_ref() == Some(&name);
    entries.find(is_same).map(|entry| entry.file_name())
}

impl TargetPath {
    /// Time passes between a check and its use, in which the project can be renamed, and a folder
    /// can become a link.
    pub fn confirm(self) -> Fallible<Self> {
        let root = self.project.root();
        let path = moved(&self.path, &self.root, &root);
        match resolve(&path, None) {
            Ok(resolved) if resolved == path => Ok(Self { path, root, ..self }),
            _ => Err(format!("{} now leads somewhere else; nothing was done", self.shown)),
        }
    }

    /// Creates only folders inside the project, so one that has just been renamed never comes back.
    pub fn create_folders(&self) -> io::Result<()> {
        let is_inside = |folder: &&Path| folder.starts_with(&self.root) && *folder != self.root;
        let folders: Vec<_> = self.path.ancestors().skip(1).take_while(is_inside).collect();
        folders.iter().rev().try_for_each(|folder| match fs::create_dir(folder) {
            Err(_) if folder.is_dir() => Ok(()),
            created => created,
        })
    }
}

/// Where `path` is, now that the folder `from` is at `to`.
fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    match path.strip_prefix(from) {
        Ok(inside) if !path.starts_with(to) => to.iter().chain(inside).collect(),
        _ => path.to_owned(),
    }
}

fn lowercase(name: &OsStr) -> String {
    name.to_string_lossy().to_lowercase()
}

/// Like `canonicalize`, but the path need not exist, and nor need the target of a link.
fn resolve(path: &Path, copy: Option<&Isolation>) -> io::Result<PathBuf> {
    fn follow(
        at: &mut PathBuf,
        path: &Path,
        copy: Option<&Isolation>,
        links_left: &mut u32,
    ) -> io::Result<()> {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => _ = at.pop(),
                _ => {
                    at.push(part);
                    let physical = |at: &Path| copy.map_or(at.to_owned(), |copy| copy.physical(at));
                    if let Some(stored) = twin(&physical(at)) {
                        at.set_file_name(stored);
                    }
                    if let Ok(link) = fs::read_link(physical(at)) {
                        *links_left = links_left.checked_sub(1).ok_or(rustix::io::Errno::LOOP)?;
                        at.pop();
                        follow(at, &link, copy, links_left)?;
                    }
                }
            }
        }
        Ok(())
    }
    let mut at = PathBuf::new();
    follow(&mut at, &std::path::absolute(path)?, copy, &mut 40)?;
    Ok(at)
}
