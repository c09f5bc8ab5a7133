//! What commands do to git's folders, and what an undo brings back.

use super::*;
use crate::MergeOutcome;

const HISTORY: &str = "git init -q --template= -b main; echo 1 >a; git add a; git commit -qm one
    git checkout -qb feature; echo 2 >a; git commit -qam two; git tag v1; git checkout -q main
    echo 3 >a; git commit -qam three; echo first >a; git stash -q; echo stashed >a; git stash -q";

impl World {
    fn git(&self, words: &str) -> String {
        let done = Command::new("sh")
            .args(["-ec", words])
            .current_dir(&self.dir)
            .envs(GIT)
            .output()
            .unwrap();
        assert!(done.status.success(), "{words}: {done:?}");
        String::from_utf8(done.stdout).unwrap()
    }

    fn history(&self) -> String {
        self.git("git fsck --no-dangling >&2; git for-each-ref; git stash list; git log --all --format=%H")
    }
}

#[test]
fn an_undo_brings_back_the_history_that_a_command_destroyed() {
    for set_up in ["true", "git gc -q"] {
        for script in [
            "rm -rf .git",
            "rm -rf .git/objects",
            "git stash drop -q 'stash@{1}'",
            "echo junk >.git/HEAD",
            "rm -rf .git; git init -q --template= -b main; git add .; git commit -qm anew",
            "git branch -qD feature; git tag -d v1 >/dev/null; git stash clear; git gc -q --prune=now",
            "git reset -q --hard HEAD~; git stash clear; git reflog expire --expire=now --all; git gc -q --prune=now",
        ] {
            let mut world = World::new();
            world.sh(&format!("{HISTORY}; {set_up}"));
            let before = world.history();
            world.command(1, script);
            assert!(world.notes(1).contains("history from .git"), "{script}");
            assert_eq!(world.review().history.latest(), Some(WorkSelection::Turn(1)));
            world.undo(1).unwrap();
            assert_eq!(world.history(), before, "{set_up}; {script}");
            world.recorder.redo().unwrap();
            assert_eq!(world.history(), before, "{set_up}; {script}");
        }
    }
}

#[test]
fn an_undo_stages_again_what_a_command_unstaged() {
    let set_ups = ["true", "git update-index --split-index", "git checkout -q --orphan fresh"];
    for set_up in set_ups {
        for script in [
            "git reset -q --hard",
            "git reset -q --hard; git gc -q --prune=now",
            "git add -A",
            "rm .git/index",
            "rm -rf .git",
        ] {
            let mut world = World::new();
            world
                .sh(&format!("{HISTORY}; echo s | tee a >b; git add a b; echo later >a; {set_up}"));
            world.command(1, script);
            world.undo(1).unwrap();
            assert_eq!(world.git("git show :a :b; cat a"), "s\ns\nlater\n", "{set_up}; {script}");
        }
    }
}

#[test]
fn what_the_user_has_staged_since_stays() {
    let mut world = World::new();
    world.sh(&format!("{HISTORY}; echo s | tee a >b; git add a b"));
    world.command(1, "git reset -q");
    world.sh("echo mine >a; git add a");
    world.undo(1).unwrap();
    assert_eq!(world.git("git show :a :b"), "mine\ns\n");
}

#[test]
fn an_undo_brings_back_the_names_in_a_reftable_and_keeps_commits() {
    let history = HISTORY.replace("git init", "git init --ref-format=reftable");
    for script in [
        "git branch -qD feature; git tag -d v1 >/dev/null; git stash drop -q",
        "git branch -qD feature; git stash clear",
        "git branch -qD feature; git tag -d v1 >/dev/null; git reflog expire --expire=now HEAD; git gc -q --prune=now",
        "rm -r .git/reftable",
        "rm -rf .git",
    ] {
        let mut world = World::new();
        if !world.git("git init -h 2>&1 || true").contains("ref-format") {
            return;
        }
        world.sh(&history);
        let before = world.history();
        world.command(1, script);
        world.undo(1).unwrap();
        assert_eq!(world.history(), before, "{script}");

        world.command(2, "git commit -q --allow-empty -m work; git branch -qD feature");
        world.undo(2).unwrap();
        assert_eq!(world.git("git log --no-walk=unsorted --format=%s main feature"), "work\ntwo\n");
    }
}

#[test]
fn git_applies_a_binary_patch_in_a_sha256_repository() {
    let mut world = World::new();
    world.sh("git init -q --template= --object-format=sha256; printf 'old\\0' >a");
    world.command(1, "printf 'new\\0' | tee a >b");
    fs::write(world.path("patch"), world.patch(1)).unwrap();
    assert_eq!(world.git("git apply -R patch; cat a; ls"), "old\0a\npatch\n");
}

#[test]
fn a_commit_that_two_commands_put_out_of_reach_is_in_the_log_again() {
    let mut world = World::new();
    world.sh(HISTORY);
    world.command(1, "git reset -q --hard HEAD~");
    world.command(2, "git reflog expire --expire=now main HEAD");
    world.undo(2).unwrap();
    assert_eq!(world.git("git log -1 --format=%s 'main@{1}'"), "three\n");
}

#[test]
fn isolated_work_that_is_all_on_another_branch_fails() {
    let mut world = World::new();
    world.sh(HISTORY);
    world.draft(1, "git checkout -qb work; echo new >a; git commit -qam new; git checkout -q main");
    assert!(world.merge(1).unwrap_err().to_string().contains("another branch"));
}

#[test]
fn everyday_work_in_git_is_not_recorded_and_commits_stay() {
    let mut world = World::new();
    world.sh(HISTORY);
    world.command(
        1,
        "git status -s; git pack-refs --all; git branch other; git reset -q HEAD~; git add a",
    );
    assert!(matches!(world.undo(1), Err(UndoError::Nothing(_))));
    world.command(2, "echo 4 >a; git commit -qam four");
    let history = world.history();
    world.undo(2).unwrap();
    assert_eq!((world.history(), world.read("a")), (history, "3\n".into()));
}

#[test]
fn the_git_folder_of_a_project_inside_a_repository_is_kept_too() {
    let mut world = World::new();
    world.sh(&format!("{HISTORY}; mkdir p"));
    let before = world.history();
    world.project = Project::at(&world.path("p")).unwrap();
    world.restart();
    world.command(1, "rm -rf .git/*");
    world.undo(1).unwrap();
    assert_eq!(world.history(), before);
}

#[test]
fn a_repository_that_was_moved_stays_whole() {
    let mut world = World::new();
    world.sh(&format!("mkdir lib; cd lib; {HISTORY}"));
    let log = |world: &World, folder| {
        world.git(&format!("cd {folder}; test -d .git; git status -s; git log --all --format=%s"))
    };
    let before = log(&world, "lib");
    world.command(1, "mv lib moved");
    assert_eq!(log(&world, "moved"), before);
    world.undo(1).unwrap();
    assert!(log(&world, "lib") == before && !world.path("moved").exists());
    world.recorder.redo().unwrap();
    assert!(log(&world, "moved") == before && !world.path("lib").exists());

    world.sh("cd moved; git commit -q --allow-empty -m mine");
    world.undo(1).unwrap();
    assert_eq!(log(&world, "lib"), before);
    assert!(log(&world, "moved").contains("mine\n") && world.path("moved/a").exists());
}

#[test]
fn isolated_work_can_use_and_make_a_repository_and_cannot_move_one() {
    let mut world = World::new();
    world.sh(&format!("mkdir lib; cd lib; {HISTORY}"));
    let copy = world.lend(1);
    world.drafting(1, || sh_in(&copy, "git -C lib log --format=%s >log; git -C lib branch -qD feature; git init -q --template= new"));
    world.drafting(1, || sh_in(&copy, "git -C new commit -q --allow-empty -m made"));
    assert_eq!(world.merge(1).unwrap(), MergeOutcome::Done);
    assert_eq!(
        world.git("cat log; git -C new log --format=%s; git -C lib log -1 --format=%s feature"),
        "three\none\nmade\ntwo\n"
    );
    world.draft(2, "mv lib moved");
    assert!(world.merge(2).unwrap_err().to_string().contains("lib/.git"));
}

#[test]
fn a_record_that_came_with_the_project_writes_in_no_git_folder() {
    let mut world = World::new();
    world.sh("mkdir -p .git/hooks; echo x >.git/HEAD; echo run >.git/hooks/pre-commit; echo a >a");
    world.command(1, "rm -r .git/* a");
    world.home = TempDir::new().unwrap();
    world.restart();
    world.undo(1).unwrap();
    assert!(world.path("a").exists() && !world.path(".git/hooks").exists());
}
