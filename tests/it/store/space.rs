//! Long texts are stored once, and `plan prune` gives their space back.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::json;

use super::files_under;
use crate::support::plans::{folder, output, step};
use crate::support::project::BINARY;
use crate::support::{Model, Project, Reply};

/// Each step reads the long file of its own name. The second call of `fails` fails once.
fn reading() -> (Model, Project) {
    let once = std::sync::Once::new();
    let model = Model::start(move |request| {
        let mut reply = output(request);
        if request.tool_results().is_empty() {
            reply = Reply::tool("read_file", &json!({"path": step(request)}));
        } else if step(request) == "fails" {
            once.call_once(|| reply = Reply::error(400, "no"));
        }
        reply
    });
    let project = Project::new(&model);
    for name in ["ends", "fails"] {
        project.write(name, format!("{}\n", format!("{name} ").repeat(20)).repeat(200));
    }
    (model, project)
}

fn blobs(project: &Project) -> usize {
    files_under(&project.path(".reyn/state/blobs")).len()
}

#[test]
fn a_long_tool_result_is_a_blob_until_no_plan_names_it() {
    let (model, project) = reading();
    project.run_plan("ends +read_file").0.success();
    let (_, failed) = project.run_plan("fails +read_file");
    assert!(!project.read(format!("{}/snapshot.json", folder(&failed))).contains("fails fails"));
    assert_eq!(blobs(&project), 2);
    project.run(&["plan", "prune"]).success();
    assert_eq!(blobs(&project), 1);

    project.run(&["plan", "resume", &failed]).success();
    let requests = model.requests();
    assert_eq!(requests[4].tool_results(), requests[3].tool_results());
    project.run(&["plan", "prune"]).success();
    assert_eq!(blobs(&project), 0);
}

#[test]
fn no_blob_is_swept_while_a_plan_cannot_be_read() {
    let (_model, project) = reading();
    let (_, ended) = project.run_plan("ends +read_file");
    let (_, failed) = project.run_plan("fails +read_file");
    project.write(format!("{}/snapshot.json", folder(&ended)), "{\"format\":2,\"hea");
    project.run(&["plan", "discard", &failed]).success();
    assert_eq!(blobs(&project), 2);
}

#[test]
fn a_plans_results_outlive_its_blobs() {
    let (_model, project) = reading();
    let (_, id) = project.run_plan("ends +read_file");
    fs::remove_dir_all(project.path(".reyn/state")).unwrap();
    project.run(&["plan", "result", &id, "ends"]).success().stdout_has("out-ends");
}

#[test]
fn prune_frees_space_when_nothing_can_be_written() {
    let (_model, project) = reading();
    let (_, ended) = project.run_plan("ends +read_file");
    let (_, failed) = project.run_plan("fails +read_file");
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -f 0; exec \"$@\"", "sh", BINARY, "plan", "prune"]);
    limited.current_dir(&project.root).env_clear().envs(&project.env).stdin(Stdio::null());
    let pruned = limited.output().unwrap();
    assert!(!project.path(folder(&ended)).exists(), "{pruned:?}");
    assert_eq!((project.plans().len(), blobs(&project)), (1, 1));
    project.run(&["plan", "resume", &failed]).success().stdout_has("out-fails");
}
