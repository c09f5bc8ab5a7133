//! Items that version 0.2.0 finished. One step starts a script, and one reads `$INPUTS/*`.

use crate::support::Project;

#[test]
fn they_are_kept_when_their_list_is_made_again_and_run_again_for_a_new_parameter() {
    let mut project = Project::bare();
    project.flags.push("--trust".into());
    let fixture = format!("{}/tests/fixtures/format-2-items", env!("CARGO_MANIFEST_DIR"));
    project.by_hand(&format!("cp -R '{fixture}'/. ."));
    let runs = || project.read("ran.txt").lines().count();
    assert_eq!(runs(), 4);

    project.on_plan("retry", &["list"]).success();
    assert_eq!(runs(), 4);

    project.on_plan("save", &["plan.yaml"]).success();
    project.on_plan("revise", &["plan.yaml", "--param", "mode=loud"]).success();
    assert_eq!(runs(), 8);
}
