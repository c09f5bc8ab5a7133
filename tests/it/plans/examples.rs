//! The plans in the manual.

use serde_json::{Value, json};

use crate::support::{Model, Project, Reply};

fn with_example(model: &Model, name: &str) -> Project {
    let (manual, path) =
        (include_str!("../../../docs/examples.md"), format!(".agents/plans/{name}.yaml"));
    let plan = manual.split_once(&format!("# {path}\n")).unwrap().1.split_once("```").unwrap().0;
    let project = Project::new(model);
    project.config("permissions: {shell: allow, write: allow}").write(path, plan);
    project
}

#[test]
fn the_migration_changes_each_file_until_its_check_passes() {
    let model = Model::start(|request| {
        let text = request.text();
        let Some((_, path)) = text.split_once("In the file ") else { return Reply::text("Notes") };
        match (request.contains("The check failed"), request.tool_results().len()) {
            (true, 0) => {
                let path = path.split_once(", replace").unwrap().0;
                Reply::tool(
                    "edit_file",
                    &json!({"path": path, "old_string": "old_api", "new_string": "new_api"}),
                )
            }
            _ => Reply::text("Changed."),
        }
    });
    let project = with_example(&model, "migrate");
    let files = ["a.py", "b b.py", "c.py", "日本.py"].map(|name| format!("src/{name}"));
    for file in &files {
        _ = project.write(file, "old_api()\n");
    }
    project.run(&["plan", "run", "migrate"]).exits(3);
    assert_eq!(project.answer_only("trial", "allow").success().stdout, "Notes\n");
    assert!(files.iter().all(|file| project.read(file) == "new_api()\n"));
}

#[test]
fn the_labels_fit_their_schema() {
    let model = Model::start(|request| {
        Reply::json(
            &json!({"topic": if request.contains("charged") { "billing" } else { "bug" }, "urgent": false}),
        )
    });
    let project = with_example(&model, "label");
    project.write("tickets.txt", "I was charged twice\r\nIt crashes\r\n\r\n");
    let labels: Value =
        serde_json::from_str(&project.run(&["plan", "run", "label"]).success().stdout).unwrap();
    assert_eq!(
        labels[0],
        json!({"item": "I was charged twice", "output": {"topic": "billing", "urgent": false}})
    );
    assert_eq!((&labels[1]["output"]["topic"], &labels[2]), (&json!("bug"), &Value::Null));
}

#[test]
fn the_report_is_written_only_if_something_has_changed() {
    let model = Model::always("The report");
    let project = with_example(&model, "report");
    let run = || {
        project
            .run(&["plan", "run", "report", "--param", "reader=support", "--unattended"])
            .success()
    };
    project.write("docs/.keep", "");
    run();
    assert!(model.requests().is_empty());
    project.write("docs/news.md", "");
    assert_eq!(run().stdout, "The report\n");
    assert!(
        model.requests()[0].contains("docs/news.md") && model.requests()[0].contains("for support")
    );
}
