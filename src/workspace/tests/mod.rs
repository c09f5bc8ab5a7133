//! Random histories of edits, and a failure or a kill at every point of an undo.

mod copies;
mod repositories;
mod saves;
mod storage;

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

use super::name::Name;
use super::recorder::{Recorder, Start};
use super::{Author, Limits, Review, Selection, UndoError};
use crate::config::{Project, User};
use crate::protocol::{AgentName, Job};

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

const LIMITS: Limits =
    Limits { file_bytes: 8192, files: 1000, total_bytes: 1 << 20, caches: Vec::new() };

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
        self.recorder.undo(&Selection::Turn(turn), &[]).map(drop)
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
        let diff = self.review().diff(&Selection::Turn(turn)).unwrap();
        diff.files.into_iter().map(|file| file.path).collect()
    }

    fn notes(&self, turn: u64) -> String {
        self.review().notes(&Selection::Turn(turn)).join("\n")
    }

    fn patch(&self, turn: u64) -> Vec<u8> {
        let (mut review, mut patch) = (self.review(), Vec::new());
        review.patch(&Selection::Turn(turn), |part| patch.write_all(part)).unwrap();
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

#[test]
fn no_mix_of_edits_and_undos_loses_a_line_of_the_users_or_touches_git() {
    let (mut undone, mut merged, mut refused) = (0, 0, 0);
    for seed in 0..150 {
        let (mut world, mut random) = (World::new(), Rng::with_seed(seed));
        let root = world.dir.path().to_owned();
        fs::create_dir(world.path(".git")).unwrap();
        fs::write(world.path(".git/index"), "git's own").unwrap();
        let git =
            || [".git", ".git/index"].map(|it| root.join(it).metadata().unwrap().ctime_nsec());
        let (git_at_first, mut turns) = (git(), Vec::new());
        // The lines that a step has moved or copied, and which undoing that may so take away.
        let mut handled = std::collections::BTreeSet::new();
        for turn in 1..30 {
            let (before, path) = (world.tree(), pick(&mut random));
            match random.u8(..10) {
                0..3 => edit(&root, &mut random, "user", path),
                3..6 => {
                    world.begin(turn);
                    for _ in 0..random.u8(1..4) {
                        let path = pick(&mut random);
                        edit(&root, &mut random, "step", path);
                    }
                    if random.u8(..4) == 0 { world.restart() } else { world.end(turn) }
                }
                6 if world.path(path).symlink_metadata().is_ok_and(|found| found.is_file()) => {
                    world.recorder.before_write(author(turn), &Name::new(path).unwrap());
                    let old = fs::read(world.path(path)).unwrap();
                    fs::write(world.path(path), [b"step\n", &old[..]].concat()).unwrap();
                    world.recorder.after_write();
                }
                _ => {
                    let Some((turn, was, became)) = random.choice(&turns) else { continue };
                    let result = world.undo(*turn);
                    let after = world.tree();
                    if let Err(error) = result {
                        assert!(!matches!(error, UndoError::Io(_)), "seed {seed}: {error}");
                        assert_eq!(after, before, "seed {seed}: a refusal changed files");
                        refused += 1;
                        continue;
                    }
                    undone += 1;
                    merged += usize::from(before != *became);
                    assert!(before != *became || after == *was, "seed {seed}: not as it was");
                    let kept = users_lines(&after);
                    let mut lost = users_lines(&before);
                    lost.retain(|line| {
                        !kept.contains(line) && !handled.contains(&(*turn, line.clone()))
                    });
                    assert_eq!(lost.len(), 0, "seed {seed}: lost {lost:?}");
                    if random.bool() {
                        world.recorder.redo().unwrap();
                        assert_eq!(
                            world.tree(),
                            before,
                            "seed {seed}: undo and redo changed files"
                        );
                    }
                    continue;
                }
            }
            let after = world.tree();
            if !world.changed(turn).is_empty() {
                let is_moved = |(path, file): &(PathBuf, _)| {
                    let own = |tree: &Tree| {
                        users_lines(
                            &tree
                                .get_key_value(path)
                                .map(|(path, file)| (path.clone(), file.clone()))
                                .into_iter()
                                .collect(),
                        )
                    };
                    before.get(path) != Some(file) && !own(&after).is_subset(&own(&before))
                };
                let moved: Tree = after.clone().into_iter().filter(is_moved).collect();
                handled.extend(users_lines(&moved).into_iter().map(|line| (turn, line)));
                turns.push((turn, before, after));
            }
            assert_eq!(world.recorder.take_notices(), [""; 0], "seed {seed}");
        }
        assert_eq!(git(), git_at_first, "seed {seed}");
    }
    assert!(undone > 200 && merged > 100 && refused > 50, "{undone}, {merged}, {refused}");
}

#[test]
fn git_applies_the_patch_of_any_command() {
    let git_view = |mut tree: Tree| {
        tree.retain(|_, (mode, _)| *mode & 0o170_000 != 0o040_000);
        tree.values_mut().for_each(|(mode, _)| *mode &= 0o170_100);
        tree
    };
    for seed in 0..40 {
        let (mut world, copy, mut random) = (World::new(), World::new(), Rng::with_seed(seed));
        let mut edit_some = |root: &Path, count| {
            for _ in 0..count {
                let path = pick(&mut random);
                edit(root, &mut random, "line", path);
            }
        };
        edit_some(world.dir.path(), 12);
        world.sh(&format!("cp -a . {}", copy.dir.path().display()));
        world.begin(1);
        edit_some(world.dir.path(), 10);
        world.end(1);
        let mut git = Command::new("git");
        git.args(["apply", "--allow-empty", "--whitespace=nowarn"]).current_dir(&copy.dir);
        let mut git =
            git.env("GIT_CONFIG_GLOBAL", "/dev/null").stdin(Stdio::piped()).spawn().unwrap();
        git.stdin.take().unwrap().write_all(&world.patch(1)).unwrap();
        assert!(git.wait().unwrap().success(), "seed {seed}");
        assert_eq!(git_view(copy.tree()), git_view(world.tree()), "seed {seed}");
    }
}

#[test]
fn a_kill_or_a_failed_write_at_any_point_leaves_all_before_or_all_after() {
    for (fault, is_redo) in [Fault::Kill, Fault::OneWrite, Fault::EveryWrite]
        .map(|it| [(it, false), (it, true)])
        .concat()
    {
        for point in 0.. {
            let mut world = World::new();
            world.sh(
                "seq 20 >a; echo b >b; echo s >swap; mkdir -m 700 d e; echo c >d/c; echo f >e/f",
            );
            world.command(
                1,
                "echo 21 >>a; chmod +x a; rm -r b d e swap; ln -s a b; echo e >e; mkdir swap; echo n >swap/n",
            );
            world.sh("(echo mine; cat a) >new; cat new >a; rm new");
            let with = world.tree();
            world.undo(1).unwrap();
            let without = world.tree();
            assert!(without[Path::new("a")].1.starts_with(b"mine\n1\n") && without != with);
            let (before, after) = if is_redo { (without, with) } else { (with, without) };
            if !is_redo {
                world.recorder.redo().unwrap();
            }
            let act = |world: &mut World| {
                if is_redo { world.recorder.redo().map(drop) } else { world.undo(1) }
            };
            FAULT.set(Some((fault, point)));
            let outcome = catch_unwind(AssertUnwindSafe(|| act(&mut world)));
            FAULT.set(None);
            if matches!(outcome, Ok(Ok(()))) {
                assert!(point > 12, "only {point} points");
                assert_eq!(world.tree(), after);
                break;
            }
            if fault != Fault::OneWrite {
                world.restart();
            }
            let is_done = world.tree() == after;
            assert!(is_done || world.tree() == before, "{fault:?} at {point}: {:?}", world.tree());
            assert!(!is_done || fault == Fault::Kill, "{fault:?} at {point} reported a failure");
            assert_eq!(act(&mut world).is_ok(), !is_done, "{fault:?} at {point}");
            assert_eq!(world.tree(), after);
        }
    }
}

#[test]
fn a_change_belongs_to_the_commands_that_ran_while_it_was_made() {
    let mut world = World::new();
    world.begin(1);
    world.sh("echo >first");
    world.begin(2);
    world.sh("echo >both");
    world.recorder.before_write(author(3), &Name::new("new/tool").unwrap());
    world.sh("mkdir new; echo >new/tool");
    world.recorder.after_write();
    world.end(1);
    world.sh("echo >second");
    world.end(2);
    world.sh("echo >users");
    world.command(4, "true");
    let changed = [1, 2, 3, 4].map(|turn| world.changed(turn).join(" "));
    assert_eq!(changed, ["both first", "both second", "new/tool", ""]);
    let refusal = world.undo(1).unwrap_err().to_string();
    assert!(refusal.starts_with("both changed while commands of turn 2 ran too"), "{refusal}");
    world.begin(5);
    world.undo(3).unwrap();
    world.end(5);
    assert!(!world.path("new").exists() && world.changed(5).is_empty());
}

#[test]
fn ignored_files_are_undone_like_any_other_also_when_the_rules_change() {
    let mut world = World::new();
    world.sh("printf '.env\\nbuild/\\n*.log\\n' >.gitignore; echo key >.env; mkdir build; echo o >build/o");
    world.sh("echo l >old.log; echo old >conf; sleep 0.02");
    let before = world.tree();
    world.command(
        1,
        "echo '*.log' >.gitignore; mv old.log kept; mv .env conf; rm -r build; echo >new.log",
    );
    assert_eq!(
        world.changed(1),
        [".env", ".gitignore", "build/o", "conf", "kept", "new.log", "old.log"]
    );
    world.undo(1).unwrap();
    assert_eq!(world.tree(), before);
}

#[test]
fn a_file_that_was_in_a_cache_is_not_taken_for_new() {
    let mut world = World::new();
    world.sh("echo vendor >.gitignore; touch go.mod; mkdir vendor; echo v >vendor/lib; sleep 0.02");
    world.command(1, "rm .gitignore");
    assert_eq!((world.changed(1), world.notes(1)), (vec![".gitignore".to_owned()], String::new()));
    world.undo(1).unwrap();
    assert_eq!(world.read("vendor/lib"), "v\n");
}

#[test]
fn what_cannot_be_put_back_in_its_place_is_put_under_removed() {
    let mut world = World::new();
    world.sh("echo '*.db' >.gitignore; echo rows >local.db; echo notes >grown; echo old >plain");
    world.command(1, "rm local.db; seq 5000 >grown; echo new >plain");
    world.sh("echo fresh >local.db");
    let summary = world.recorder.undo(&Selection::Turn(1), &[]).unwrap().summary;
    assert!(summary.contains("earlier versions of grown, local.db"), "{summary}");
    assert_eq!([world.read("local.db"), world.read("plain")], ["fresh\n", "old\n"]);
    let removed = [("grown", "notes\n"), ("local.db", "rows\n"), ("plain", "new\n")];
    assert_eq!(world.removed(), removed.map(|(path, text)| (path.into(), text.into())));
}

#[test]
fn a_repository_that_ignores_the_whole_project_hides_nothing_in_it() {
    let mut world = World::new();
    world.sh("mkdir .git p; echo '*' >.gitignore");
    world.project = Project::at(&world.path("p")).unwrap();
    world.restart();
    world.command(1, "echo x >p/f");
    assert_eq!(world.changed(1), ["f"]);
    assert!(world.patch(1).starts_with(b"diff --git a/p/f b/p/f\n"));
}

#[test]
fn tracking_comes_back_once_the_project_is_small_again() {
    let mut world = World::new();
    world.command(1, "echo >f");
    world.begin(2);
    world.sh("seq 1001 | xargs touch; mkfifo .gitignore");
    world.end(2);
    assert!(world.recorder.take_notices()[0].contains("over 1000 files"));
    assert_eq!(world.review().history.latest(), Some(Selection::Turn(2)));
    assert!(world.undo(2).unwrap_err().to_string().contains("Commands were not tracked"));
    world.sh("seq 1001 | xargs rm");
    let is_tracked = |turn| {
        world.command(turn, &format!("sleep 0.05; echo {turn} >f"));
        world.changed(turn) == ["f"]
    };
    assert!((3..1000).any(is_tracked));
}

#[test]
fn a_project_that_holds_too_much_is_tracked_but_for_its_largest_files() {
    let mut world = World::new();
    world.sh("mkdir data; for name in $(seq 400); do seq 1000 >data/$name; done; seq 5000 >large; echo n >notes");
    assert_eq!(world.recorder.unkept(&LIMITS).unwrap(), [world.path("data"), world.path("large")]);
    world.command(1, "rm notes; seq 1200 >new");
    assert_eq!(world.changed(1), ["new", "notes"]);
    world.undo(1).unwrap();
    assert_eq!(world.read("notes"), "n\n");
}

#[test]
fn an_ignored_folder_with_too_many_files_leaves_the_rest_tracked() {
    let mut world = World::new();
    world.sh("echo images >.gitignore; mkdir images; cd images; seq 1500 | xargs touch");
    world.command(1, "echo >new");
    assert_eq!(world.changed(1), ["new"]);
    assert_eq!(world.recorder.unkept(&LIMITS).unwrap(), [world.path("images")]);
}

#[test]
fn only_caches_go_unrecorded_and_what_git_tracks_is_none() {
    let mut world = World::new();
    world.sh("git init -q --template=; printf '*.o\\nvendor\\ndeps\\n' >.gitignore; touch go.mod mix.exs; mkdir deps node_modules
              touch deps/own node_modules/own; git add -f deps node_modules");
    world.command(
        1,
        "mkdir -p __pycache__ target vendor web/node_modules; mkfifo pipe
         touch a.o b.pyc __pycache__/c target/CACHEDIR.TAG vendor/d web/node_modules/e deps/f node_modules/g",
    );
    assert_eq!(world.changed(1), ["a.o", "deps/f", "node_modules/g"]);
    assert_eq!(world.notes(1), "");
}

#[test]
fn a_folder_that_only_looks_like_a_cache_is_kept() {
    let mut world = World::new();
    world.sh("echo '*/' >.gitignore; mkdir vendor _build in-source tool later
              touch vendor/own _build/page in-source/main.c in-source/CMakeCache.txt tool/app.py tool/pyvenv.cfg later/own");
    let before = world.tree();
    world.command(1, "touch later/CACHEDIR.TAG .gitignore");
    world.command(2, "rm -r */");
    world.undo(2).and_then(|()| world.undo(1)).unwrap();
    assert_eq!(world.tree(), before);
}

#[test]
fn a_write_through_a_hard_link_or_into_a_swapped_folder_is_seen() {
    let mut world = World::new();
    world.sh("mkdir -p a/in b/in c; echo 1 >a/in/f; echo 2 >b/in/f; echo 3 >c/f");
    world.command(1, "true");
    world.command(2, "mv a old; mv b a; ln c/f link; echo more >>link");
    assert_eq!(world.changed(2), ["a/in/f", "b/in/f", "c/f", "link", "old/in/f"]);
    world.command(3, "echo again >>link; echo x >>a/in/f");
    assert_eq!(world.changed(3), ["a/in/f", "c/f", "link"]);
    world.command(4, "cp -al old stage; echo x >>stage/in/f; rm -r stage");
    assert_eq!(world.changed(4), ["old/in/f"]);
}

#[test]
fn a_write_through_a_hard_link_in_a_cache_is_seen() {
    let mut world = World::new();
    world.sh("mkdir -p node_modules/deep; touch a b c d e f");
    world.command(1, "true");
    world.command(2, "ln a node_modules/deep/a; echo x >>node_modules/deep/a");
    world.command(3, "mkdir -p node_modules/new/deep");
    world.command(4, "ln b node_modules/new/deep/b; echo x >>node_modules/new/deep/b");
    world.command(5, "mkdir .venv; ln c .venv/c; echo x >>.venv/c; rm .venv/c");
    world.command(6, "ln d d.pyc; echo x >>d.pyc");
    world.command(7, "ln e node_modules/e");
    world.command(8, "echo x >>node_modules/e");
    assert_eq!([2, 4, 5, 6, 8].map(|turn| world.changed(turn).concat()), ["a", "b", "c", "d", "e"]);
}

#[test]
fn a_project_that_is_made_inside_later_is_protected_while_it_is_there() {
    let mut world = World::new();
    world.sh("mkdir sub; touch a b c d");
    world.command(1, "true");
    world.sh("mkdir sub/.reyn");
    assert_eq!(world.recorder.unkept(&LIMITS).unwrap(), [world.project.root().join("sub/.reyn")]);
    world.sh("rmdir sub/.reyn");
    assert_eq!(world.recorder.unkept(&LIMITS), Ok(Vec::new()));
}

#[test]
fn what_changes_long_after_a_kill_is_not_the_commands() {
    let mut world = World::new();
    world.begin(1);
    world.sh("touch -t 202001010000 .reyn/changes/busy; echo mine >later");
    world.restart();
    assert_eq!(world.changed(1), [""; 0]);
    assert_eq!(world.notes(1), "Changed, but not recorded: later.");
}

#[test]
fn a_version_is_kept_once_and_goes_with_its_last_change() {
    let mut world = World::new();
    let size = |world: &World| world.path(".reyn/changes/versions").metadata().unwrap().len();
    world.sh("seq 1000 >a; cp a b; seq 999 >untouched");
    world.command(1, "cp a c");
    assert!(size(&world) < 2 * 4000);
    world.command(2, "seq 998 >d");
    world.recorder.forget(|author, _| *author == self::author(2)).unwrap();
    assert!(size(&world) < 4000);
    world.undo(1).unwrap();
    world.recorder.forget(|_, _| true).unwrap();
    assert!(!world.path(".reyn/changes").exists());
}

#[test]
fn the_record_outlives_its_deletion_and_a_torn_end() {
    let mut world = World::new();
    world.sh("echo old >a");
    world.command(1, "echo new >a; rm -r .reyn");
    world.sh("printf '{\"history\":[{\"cha' >>.reyn/changes/journal.jsonl; seq 30 >>.reyn/changes/versions");
    world.restart();
    world.command(2, "echo newer >a");
    world.restart();
    world.undo(2).and_then(|()| world.undo(1)).unwrap();
    assert_eq!(fs::read(world.path("a")).unwrap(), b"old\n");
}

#[test]
fn no_stored_path_leads_out_of_the_project() {
    for path in ["../x", "/etc/x", "a/../../x", ".reyn/x", "\0Li4veA=="] {
        assert!(Name::try_from(path.to_owned()).is_err(), "{path}");
    }
    let (mut world, outside) = (World::new(), World::new());
    world.sh("mkdir d; echo old >d/a");
    world.command(1, "rm d/a");
    world.sh(&format!("rmdir d; ln -s {} d", outside.dir.path().display()));
    assert!(matches!(world.undo(1), Err(UndoError::Refused(_))));
    assert_eq!(outside.tree(), Tree::new());
}
