//! A project for these tests, with random edits and with faults in its writes.

mod copies;
mod repositories;
mod saves;
mod scans;
mod storage;
mod undos;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fastrand::Rng;
use tempfile::TempDir;

use super::name::ProjectPath;
use super::recorder::{Recorder, Start};
use super::{Author, Review, TrackingLimits, UndoError, WorkSelection};
use reyn_host::config::{Project, User};
use reyn_protocol::{AgentName, Job};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    OneWrite,
    EveryWrite,
}

thread_local! {
    /// What happens, after this many more writes.
    static FAULT: Cell<Option<(Fault, usize)>> = const { Cell::new(None) };
    /// What the user does at each point at which a write could fail.
    static MEANWHILE: RefCell<Option<Box<dyn FnMut()>>> = const { RefCell::new(None) };
}

pub fn fault() -> io::Result<()> {
    MEANWHILE.with_borrow_mut(|user| user.as_mut().map(|act| act()));
    match FAULT.take() {
        None => Ok(()),
        Some((Fault::Kill, 0)) => resume_unwind(Box::new("killed")),
        Some((fault, 0)) => {
            FAULT.set((fault == Fault::EveryWrite).then_some((fault, 0)));
            Err(io::ErrorKind::StorageFull.into())
        }
        Some((fault, left)) => {
            FAULT.set(Some((fault, left - 1)));
            Ok(())
        }
    }
}

const LIMITS: TrackingLimits =
    TrackingLimits { file_bytes: 8192, files: 1000, total_bytes: 1 << 20, caches: Vec::new() };

const GIT: [(&str, &str); 5] = [
    ("GIT_CONFIG_GLOBAL", "/dev/null"),
    ("GIT_AUTHOR_NAME", "a"),
    ("GIT_AUTHOR_EMAIL", "a@example.com"),
    ("GIT_COMMITTER_NAME", "a"),
    ("GIT_COMMITTER_EMAIL", "a@example.com"),
];

/// The mode and content of each path.
type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

struct World {
    dir: TempDir,
    home: TempDir,
    project: Project,
    recorder: Recorder,
}

fn author(turn: u64) -> Author {
    Author { jobs: vec![Job::Turn { turn }], agent: AgentName::default(), conversation_id: None }
}

fn recorder(project: &Project, home: &TempDir) -> Recorder {
    Recorder::new(project, &user(home))
}

fn user(home: &TempDir) -> User {
    User::of(&[("HOME", home.path())].into_iter().collect()).unwrap()
}

fn sh_in(folder: &Path, script: &str) {
    let status = Command::new("sh").args(["-ec", script]).current_dir(folder).envs(GIT).status();
    assert!(status.unwrap().success(), "{script}");
}

fn read_tree(root: &Path) -> Tree {
    let (mut tree, mut folders) = (Tree::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let found = path.symlink_metadata().unwrap();
            let content = match () {
                () if path.ends_with(".reyn") || path.ends_with(".git") => continue,
                () if found.is_symlink() => path.read_link().unwrap().into_os_string().into_vec(),
                () if found.is_file() => fs::read(&path).unwrap(),
                () => Vec::new(),
            };
            tree.insert(path.strip_prefix(root).unwrap().to_owned(), (found.mode(), content));
            folders.extend(found.is_dir().then_some(path));
        }
    }
    tree
}

impl World {
    fn new() -> Self {
        // In memory where possible, as the syncs would take most of the time.
        let [dir, home] =
            [(); 2].map(|()| TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap());
        let project = Project::at(dir.path()).unwrap();
        Self { recorder: recorder(&project, &home), dir, home, project }
    }

    fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(path)
    }

    fn sh(&self, script: &str) {
        sh_in(self.dir.path(), script);
    }

    fn tree(&self) -> Tree {
        read_tree(self.dir.path())
    }

    fn begin(&mut self, turn: u64) {
        self.recorder
            .pass(vec![Start { id: turn, author: author(turn), limits: LIMITS }], Vec::new());
    }

    fn end(&mut self, turn: u64) {
        self.recorder.pass(Vec::new(), vec![turn]);
    }

    fn command(&mut self, turn: u64, script: &str) {
        self.begin(turn);
        self.sh(script);
        self.end(turn);
        assert_eq!(self.recorder.take_notices(), [""; 0]);
    }

    /// As after `kill -9`.
    fn restart(&mut self) {
        self.recorder = recorder(&self.project, &self.home);
        self.recorder.recover();
    }

    fn undo(&mut self, turn: u64) -> Result<(), UndoError> {
        self.recorder.undo(&WorkSelection::Turn(turn), &[]).map(drop)
    }

    fn review(&self) -> Review {
        Review::open(&self.project, &user(&self.home)).unwrap()
    }

    /// What is under `.reyn/removed/`, whatever the time.
    fn removed(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let folder = self.path(".reyn/removed");
        let tree = if folder.exists() { read_tree(&folder) } else { Tree::new() };
        let files = tree.into_iter().filter(|(_, (mode, _))| mode & 0o170_000 == 0o100_000);
        files.map(|(path, (_, content))| (path.iter().skip(1).collect(), content)).collect()
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    fn changed(&self, turn: u64) -> Vec<String> {
        let diff = self.review().diff(&WorkSelection::Turn(turn)).unwrap();
        diff.files.into_iter().map(|file| file.path).collect()
    }

    fn notes(&self, turn: u64) -> String {
        self.review().notes(&WorkSelection::Turn(turn)).join("\n")
    }

    fn patch(&self, turn: u64) -> Vec<u8> {
        let (mut review, mut patch) = (self.review(), Vec::new());
        review.patch(&WorkSelection::Turn(turn), |part| patch.write_all(part)).unwrap();
        patch
    }
}

/// Some are ignored by one of [`RULES`], and `sub` is a repository where a test makes it one.
const PATHS: [&[u8]; 13] = [
    b"a",
    b"b",
    b"d",
    b"d/a",
    b"d/e",
    b"d/e/f",
    b"x.log",
    b"kept.log",
    b"out/o",
    b"sub/s",
    b".gitignore",
    b"sp ace\"\n",
    b"caf\xe9",
];
const RULES: [&str; 4] = ["*.log\n", "out/\nd/e\n", "*\n!a\n", "*.{log,txt}\nsub\n"];

/// One random edit, whose new lines start with `mark`. One that the files do not allow is no edit.
fn edit(root: &Path, random: &mut Rng, mark: &str, path: &Path) {
    let (path, other) = (root.join(path), root.join(pick(random)));
    let line = format!("{mark}{}\n", random.u64(..)).into_bytes();
    let is_file = path.symlink_metadata().is_ok_and(|found| found.is_file());
    let _ = fs::create_dir_all(path.parent().unwrap());
    let _ = match random.u8(..12) {
        _ if path.ends_with(".gitignore") && (is_file || !path.is_symlink()) => {
            fs::write(&path, RULES[random.usize(..RULES.len())])
        }
        0 => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
        1 => {
            if other.ends_with(".gitignore") {
                Ok(())
            } else {
                fs::rename(&path, other)
            }
        }
        2 => symlink("/nowhere/at/all", &path),
        3 if is_file => fs::set_permissions(
            &path,
            Permissions::from_mode([0o600, 0o644, 0o755][random.usize(..3)]),
        ),
        4 => fs::write(&path, [b"\0\xff\n", &line[..]].concat()),
        _ if is_file => {
            let old = fs::read(&path).unwrap();
            let mut lines: Vec<_> = old.split_inclusive(|&byte| byte == b'\n').collect();
            let at = random.usize(..lines.len());
            lines.splice(at..at + random.usize(..2), [&line[..]]);
            fs::write(&path, lines.concat())
        }
        _ => {
            // The longer ones are stored as deltas.
            let filler = (0..[20, 200][random.usize(..2)])
                .flat_map(|at| format!("line {at}\r \u{e9}\r\n").into_bytes());
            fs::write(&path, [line, filler.collect(), b"no end".to_vec()].concat())
        }
    };
}

fn pick(random: &mut Rng) -> &'static Path {
    OsStr::from_bytes(PATHS[random.usize(..PATHS.len())]).as_ref()
}

fn users_lines(tree: &Tree) -> std::collections::BTreeSet<Vec<u8>> {
    let lines = tree.values().flat_map(|(_, content)| content.split(|&byte| byte == b'\n'));
    lines.filter(|line| line.starts_with(b"user")).map(<[u8]>::to_vec).collect()
}
