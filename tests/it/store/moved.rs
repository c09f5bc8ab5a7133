//! The project's folder is renamed while a process owns it.

use std::fs;

use super::holding_b;
use crate::support::plans::{CHAIN, output};
use crate::support::{Model, Project};

#[test]
fn a_plan_ends_at_the_new_path_and_nothing_appears_at_the_old() {
    let (model, gate) = holding_b();
    let mut project = Project::new(&model);
    let (owner, id) = project.start_plan(CHAIN);
    model.wait_for_step("b");
    let old = project.root.clone();
    project.root.set_file_name("moved");
    fs::rename(&old, &project.root).unwrap();
    project.run_plan("beside").0.success();
    gate.open();
    owner.wait().success();
    assert!(!old.exists());
    project.run(&["plan", "result", &id, "c"]).success().stdout_has("out-c");
    assert_eq!(project.answers(), ["out-beside", "out-c"]);
}

#[test]
fn no_write_that_races_with_a_rename_halts_work() {
    let model = Model::start(|request| output(request).more(" word".repeat(8000)));
    let mut project = Project::new(&model);
    let steps: Vec<_> = (0..60).map(|number| format!("s{number}")).collect();
    let (mut owner, _) = project.start_plan(&steps.join(";"));
    let mut paths = [project.root.clone(), project.root.with_file_name("moved")];
    while owner.is_running() {
        fs::rename(&paths[0], &paths[1]).unwrap();
        paths.reverse();
        assert!(!paths[1].exists());
        std::thread::yield_now();
    }
    owner.wait().success();
    project.root.clone_from(&paths[0]);
    assert_eq!(project.plans()[0]["status"], "completed");
    assert_eq!(project.events_of("plan_step_completed").len(), steps.len());
}
