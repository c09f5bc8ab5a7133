//! Where a command may write.

use std::fs;
use std::path::{Path, PathBuf};

use super::environment::program;
use reyn_host::config::{Config, read_text};

/// A program, the variable that moves its folder, that folder under the home folder, and the parts
/// of it that are caches. The rest may hold programs and settings, and stays closed.
const CACHES: &[(&str, &str, &str, &[&str])] = &[
    ("sh", "XDG_CACHE_HOME", ".cache", &[""]),
    ("bun", "BUN_INSTALL", ".bun", &["install/cache"]),
    ("cargo", "CARGO_HOME", ".cargo", &["registry", "git"]),
    ("go", "GOPATH", "go", &["pkg"]),
    ("gradle", "GRADLE_USER_HOME", ".gradle", &["caches", "daemon", "native", "wrapper"]),
    ("mvn", "MAVEN_USER_HOME", ".m2", &["repository"]),
    ("npm", "npm_config_cache", ".npm", &[""]),
    ("pnpm", "PNPM_HOME", ".local/share/pnpm", &["store"]),
    ("yarn", "YARN_GLOBAL_FOLDER", ".yarn/berry", &[""]),
];
const CACHE_VARIABLES: [&str; 5] =
    ["GOCACHE", "GOMODCACHE", "NPM_CONFIG_CACHE", "PIP_CACHE_DIR", "UV_CACHE_DIR"];

/// What everyday commands need once they are approved: `/tmp`, and the caches of the package
/// managers that the user has. Only a folder that exists can be opened, so this makes them.
pub fn everyday(config: &Config) -> Vec<PathBuf> {
    let Config { launch, user, .. } = config;
    let named = |name| launch.env.get(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let installed = CACHES.iter().filter(|(name, ..)| program(name, config).is_some());
    let caches = installed.flat_map(|&(_, variable, folder, parts)| {
        let folder = named(variable).unwrap_or_else(|| user.home.join(folder));
        parts.iter().map(move |part| folder.join(part))
    });
    let caches = caches.chain(CACHE_VARIABLES.into_iter().filter_map(named));
    let caches = caches.filter(|cache| user.home.is_dir() && fs::create_dir_all(cache).is_ok());
    // Whatever is opened is opened whole.
    let closed =
        [&user.home, user.data_dir()].map(|path| path.canonicalize().unwrap_or(path.into()));
    let places = caches.chain(["/tmp", "/var/tmp"].map(PathBuf::from));
    let places = places.filter_map(|place| place.canonicalize().ok());
    places.filter(|place| !closed.iter().any(|path| path.starts_with(place))).collect()
}

/// The project, its git folder, and `sandbox.write`, as canonical paths.
pub fn of_project(config: &Config, root: &Path, git: Option<&GitFolders>) -> Vec<PathBuf> {
    let added = config.settings.sandbox.write.iter().filter_map(|given| {
        let path = match Path::new(given).strip_prefix("~") {
            Ok(rest) => config.user.home.join(rest),
            Err(_) => root.join(given),
        };
        // A command could aim a link in the project anywhere.
        let is_linked = path.ancestors().any(|part| {
            let parent = part.parent().and_then(|parent| parent.canonicalize().ok());
            part.is_symlink() && parent.is_some_and(|parent| parent.starts_with(root))
        });
        path.canonicalize().ok().filter(|_| !is_linked)
    });
    [root.to_owned()].into_iter().chain(git.map(|git| git.common.clone())).chain(added).collect()
}

/// The git folders of the repository that holds a project.
#[derive(Debug)]
pub struct GitFolders {
    /// `.git`: a folder, or a file that names `own`.
    pub entry: PathBuf,
    /// This worktree's.
    pub own: PathBuf,
    /// The one that worktrees share.
    pub common: PathBuf,
}

impl GitFolders {
    /// The repository that the user's `$GIT_DIR` gives a project with no `.git`.
    pub fn named(git_dir: &Path, root: &Path) -> Option<Self> {
        let own =
            root.join(git_dir).canonicalize().ok().filter(|own| own.join("HEAD").is_file())?;
        Some(Self { entry: root.join(".git"), common: own.clone(), own })
    }

    /// A project can write any path in its `.git` file, so what that names must name it back.
    pub fn find(root: &Path, home: &Path) -> Option<Self> {
        // A repository of dotfiles is not the project's.
        let folders =
            root.ancestors().take_while(|folder| *folder == root || !home.starts_with(folder));
        let mut entries = folders.map(|folder| folder.join(".git"));
        let (entry, kind) =
            entries.find_map(|path| Some((path.clone(), path.symlink_metadata().ok()?)))?;
        if kind.is_dir() {
            return Some(Self { own: entry.clone(), common: entry.clone(), entry });
        }
        let top = entry.parent().filter(|_| kind.is_file())?;
        let named = |file: &Path, from: &Path, prefix| {
            from.join(read_text(file).ok()?.strip_prefix(prefix)?.trim()).canonicalize().ok()
        };
        let own = named(&entry, top, "gitdir:").filter(|own| !own.starts_with(top))?;
        let is_submodule =
            top.ancestors().skip(1).any(|above| own.starts_with(above.join(".git/modules")));
        let common = if named(&own.join("gitdir"), &own, "").as_ref() == Some(&entry) {
            own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?.to_owned()
        } else {
            is_submodule.then(|| own.clone())?
        };
        common.join("HEAD").is_file().then_some(Self { entry, own, common })
    }
}
