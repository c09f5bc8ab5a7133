//! Which files are ignored, by git's rules, in a repository or not.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use ignore::gitignore::{self, Gitignore, GitignoreBuilder};

use super::name::ProjectPath;
use super::tracked::TrackedFiles;
use super::tree::{self, Stamp};
use reyn_exec::places::GitFolders;
use reyn_host::config::Project;
use reyn_host::config::secrets::is_key_file;
use reyn_protocol::text;

pub const FILE_NAME: &str = ".gitignore";
const LARGEST: usize = 1 << 20;

/// Keeps what it has compiled, which costs more than the rest of a scan.
pub struct ScanRules {
    /// A copy follows the outer rules of its project.
    project: Project,
    root: PathBuf,
    home: PathBuf,
    /// Those of the tree's own folders.
    inner: HashMap<ProjectPath, (Stamp, Option<Gitignore>)>,
    /// Those from outside, strongest first. Absent before the first use.
    outer: Option<Vec<Outer>>,
    /// The folder that was asked about last, as its files come together.
    last: Option<FolderRules>,
    pub tracked: TrackedFiles,
    /// Those from outside have been read anew since a scan last cleared this.
    pub are_new: bool,
}

struct FolderRules {
    folder: ProjectPath,
    /// The folders whose rules apply there, innermost first.
    sources: Vec<ProjectPath>,
    is_ignored: bool,
}

struct Outer {
    file: PathBuf,
    stamp: Option<Stamp>,
    /// The project, from the folder that these rules start at.
    project: PathBuf,
    rules: Option<Gitignore>,
}

impl ScanRules {
    pub fn new(project: &Project, home: &Path) -> Self {
        Self {
            project: project.clone(),
            root: project.root(),
            home: home.to_owned(),
            inner: HashMap::new(),
            outer: None,
            last: None,
            tracked: TrackedFiles::default(),
            are_new: true,
        }
    }

    /// Call it before each round of questions.
    pub fn refresh(&mut self) {
        self.last = None;
        self.root = self.project.root();
        let (project, home) = (&self.project, &self.home);
        let root = project.folder().as_file();
        let is_current = |outer: &Outer| Stamp::at(root, &outer.file).ok() == outer.stamp;
        if self.outer.as_ref().is_some_and(|outer| outer.iter().all(is_current)) {
            return;
        }
        let load = |(file, project): (PathBuf, PathBuf)| Outer {
            stamp: Stamp::at(root, &file).ok(),
            rules: file.canonicalize().ok().and_then(|real| compile(root, &real)),
            file,
            project,
        };
        let mut outer: Vec<_> = outer_files(&project.root(), home).into_iter().map(load).collect();
        // A repository that ignores the whole project is not the project's.
        let hides = |Outer { project, rules, .. }: &Outer| {
            let verdict =
                |rules: &Gitignore| rules.matched_path_or_any_parents(project, true).is_ignore();
            !project.as_os_str().is_empty() && rules.as_ref().is_some_and(verdict)
        };
        if outer.iter().any(hides) {
            for outer in &mut outer {
                outer.rules = None;
            }
        }
        self.outer = Some(outer);
        self.tracked = TrackedFiles::of(project, home);
        self.are_new = true;
    }

    /// Whether a rule matches `path` or a folder above it, and git does not track it even so.
    pub fn is_ignored(&mut self, root: &File, path: &ProjectPath, is_folder: bool) -> bool {
        let folder = path.split().0;
        let known = self.last.take().filter(|last| last.folder == folder);
        let known = known.unwrap_or_else(|| {
            let sources = self.sources(root, &folder);
            let mut above = path.folders();
            let is_ignored = above.any(|above| self.matches(&sources, &above, true));
            FolderRules { folder, sources, is_ignored }
        });
        let is_matched = known.is_ignored || self.matches(&known.sources, path, is_folder);
        self.last = Some(known);
        is_matched && !path.is_git() && !self.tracked.includes(path)
    }

    /// Whether a copy of it is to be encrypted. A repository's settings may hold a password.
    pub fn is_private(&mut self, root: &File, path: &ProjectPath) -> bool {
        is_key_file(&self.root.join(path.path()))
            || (path.is_git() && path.file_name().starts_with("config"))
            || self.is_ignored(root, path, false)
    }

    fn sources(&mut self, root: &File, folder: &ProjectPath) -> Vec<ProjectPath> {
        let mut folders: Vec<_> = [folder.clone()].into_iter().chain(folder.folders()).collect();
        folders.extend((!folder.is_root()).then(ProjectPath::default));
        folders.retain(|folder| {
            let file = folder.path().join(FILE_NAME);
            let Ok(stamp) = Stamp::at(root, &file) else { return false };
            if self.inner.get(folder).is_none_or(|(known, _)| *known != stamp) {
                self.inner.insert(folder.clone(), (stamp, compile(root, &file)));
            }
            true
        });
        folders
    }

    /// It may have changed within one tick of the clock, and so have kept its stamp.
    pub fn distrust(&mut self, folder: &ProjectPath) {
        self.inner.remove(folder);
        self.last = None;
    }

    fn matches(&self, sources: &[ProjectPath], path: &ProjectPath, is_folder: bool) -> bool {
        let inner = sources.iter().filter(|folder| *folder != path).filter_map(|folder| {
            let from_there = path.path().strip_prefix(folder.path()).ok()?;
            Some(self.inner.get(folder)?.1.as_ref()?.matched(from_there, is_folder))
        });
        let outer = self.outer.iter().flatten().filter_map(|outer| {
            Some(outer.rules.as_ref()?.matched(outer.project.join(path.path()), is_folder))
        });
        inner.chain(outer).find(|verdict| !verdict.is_none()).is_some_and(|it| it.is_ignore())
    }
}

/// Each file, and the project's path from where that file's rules start.
fn outer_files(root: &Path, home: &Path) -> Vec<(PathBuf, PathBuf)> {
    let Some(GitFolders { entry, common, .. }) = GitFolders::find(root, home) else {
        // `git init` makes it, and all is then read anew.
        return vec![(root.join(".git/info/exclude"), PathBuf::new())];
    };
    let top = entry.parent().unwrap_or(root);
    let from = |start: &Path| root.strip_prefix(start).unwrap_or(root).to_owned();
    let above = root.ancestors().skip(1).take_while(|above| above.starts_with(top));
    let general = [Some(common.join("info/exclude")), gitignore::gitconfig_excludes_path()];
    let general = general.into_iter().flatten().map(|file| (file, from(top)));
    above.map(|above| (above.join(FILE_NAME), from(above))).chain(general).collect()
}

fn compile(root: &File, file: &Path) -> Option<Gitignore> {
    let lines = text::read_limited(tree::open(root, file).ok()?, LARGEST).ok()?;
    let mut rules = GitignoreBuilder::new(".");
    // As in git, a line that is not valid matches nothing.
    for line in lines.lines() {
        _ = rules.add_line(None, &with_plain_braces(line));
    }
    rules.build().ok()
}

/// To git, braces are letters like any other. To the matcher, they give a choice.
fn with_plain_braces(line: &str) -> String {
    let mut plain = String::new();
    let mut is_escaped = false;
    for letter in line.chars() {
        if matches!(letter, '{' | '}') && !is_escaped {
            plain.push('\\');
        }
        is_escaped = letter == '\\' && !is_escaped;
        plain.push(letter);
    }
    plain
}
