//! The changes and drafts that version 0.2.0 recorded, with the files of their project.

use crate::support::Project;

const COMPLETED: &str = "czanfe";
const FAILED: &str = "g5apps";
const KILLED: &str = "p62utm";

/// `$WRITER` lets the killed item's check pass, and would show in its file if its command ran again.
fn opened() -> Project {
    let mut project = Project::bare().with_env("WRITER", "a second run");
    project.flags.push("--trust".into());
    let fixture = format!("{}/tests/fixtures/format-2-changes", env!("CARGO_MANIFEST_DIR"));
    // The record has each file's permissions, which git does not keep.
    project.by_hand(&format!("cp -R '{fixture}'/. . && chmod 644 *.txt reyn.yaml"));
    project
}

fn diff(project: &Project, work: &[&str]) -> String {
    project.run(&[&["diff"], work].concat()).success().stdout
}

#[test]
fn a_completed_plan_has_its_diff_and_can_be_undone_and_redone() {
    let project = opened();
    let statuses: Vec<_> = project.plans().iter().map(|plan| plan["status"].clone()).collect();
    assert_eq!(statuses, ["completed", "failed", "interrupted"]);
    let patch = diff(&project, &[COMPLETED]);
    for part in [" first\n+second\n", "+made\n", "a/removed.txt"] {
        assert!(patch.contains(part), "no {part:?} in {patch}");
    }
    assert!(!patch.contains("undone.txt"), "{patch}");

    project.run(&["undo", COMPLETED, "kept"]).success();
    assert_eq!([project.read("kept.txt"), project.read("removed.txt")], ["first\n"; 2]);
    assert!(!project.path("made.txt").exists());

    project.run(&["redo"]).success();
    assert_eq!([project.read("kept.txt"), project.read("made.txt")], ["first\nsecond\n", "made\n"]);
    assert!(!project.path("removed.txt").exists());
}

#[test]
fn its_last_undo_can_be_taken_back() {
    let project = opened();
    project.run(&["redo"]).success();
    assert_eq!(project.read("undone.txt"), "first\nsecond\n");
    assert!(diff(&project, &[COMPLETED, "undone"]).contains("+second\n"));
}

#[test]
fn a_failed_item_has_the_diff_of_its_drafts() {
    let project = opened();
    assert!(diff(&project, &[FAILED, "each", "--item", "bad"]).contains("+draft of bad\n"));
    let landed = diff(&project, &[FAILED]);
    assert!(landed.contains("+draft of good\n") && !landed.contains("bad"), "{landed}");
    assert!(!project.path("bad.txt").exists());
}

#[test]
fn a_killed_item_goes_on_from_its_drafts_and_merges_them() {
    let project = opened();
    project.run(&["plan", "resume", KILLED]).success();
    assert_eq!(project.read("killed.txt"), "first\nthe fixture wrote this\n");
    project.run(&["undo", KILLED]).success();
    assert_eq!(project.read("killed.txt"), "first\n");
}
