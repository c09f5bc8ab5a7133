//! `reyn conversation`.

use std::process::Command;

use serde_json::Value;

use crate::support::routing::{self, Route};
use crate::support::{Model, Project, Reply};

pub fn echoing() -> Model {
    routing::model(|_| Route::chitchat(), |request| Reply::text(format!("re: {}", request.user())))
}

impl Project {
    /// Latest first.
    pub fn conversations(&self) -> Vec<Value> {
        self.run(&["conversation", "list", "--json"]).success().json()
    }
}

pub fn id(conversation: &Value) -> &str {
    conversation["conversation_id"].as_str().unwrap()
}

#[test]
fn conversations_are_listed_shown_and_removed() {
    let model = echoing();
    let project = Project::new(&model);
    project.run(&["agent", "new", "helper"]).success();
    project.run(&["run", "About \x1b[2Jotters"]).success();
    project.run(&["run", "--new", "About herons"]).success();
    project.run(&["run", "--agent", "helper", "About moles"]).success();
    let all = project.conversations();
    let column = |key: &str| all.iter().map(|one| one[key].clone()).collect::<Vec<_>>();
    assert_eq!(column("title"), ["About moles", "About herons", "About ␛[2Jotters"]);
    assert_eq!(column("agent"), ["helper", "default", "default"]);
    assert_eq!(column("current"), [true, false, true]);
    assert!(all[0]["updated"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    let narrowed = project.run(&["conversation", "list", "--agent", "helper", "--json"]).json();
    assert_eq!(narrowed, all[..1]);
    project.run(&["conversation", "list", "--agent", "helpr"]).exits(2);

    let shown = project.run(&["conversation", "show", &id(&all[2])[..6]]).success().stdout;
    assert!(shown.starts_with("You (") && shown.contains("re: About ␛[2Jotters"), "{shown}");
    assert!(!shown.contains("herons"));
    let entries = project.run(&["conversation", "show", id(&all[1]), "--json"]).success().json();
    let roles: Vec<_> = entries.iter().map(|entry| entry["role"].clone()).collect();
    assert_eq!(roles, ["user", "decision", "agent"]);

    project.run(&["conversation", "rm", id(&all[1])]).success();
    assert_eq!(project.conversations(), [all[0].clone(), all[2].clone()]);
    for command in ["show", "rm"] {
        project.run(&["conversation", command, id(&all[1])]).exits(2).stderr_has("no conversation");
    }
}

#[test]
fn format_1_is_read_without_being_changed() {
    for (format, words) in
        [("format-1", &["Noted."][..]), ("format-1-delegated", &["otters", "herons"])]
    {
        let fixture = format!("{}/tests/fixtures/{format}", env!("CARGO_MANIFEST_DIR"));
        let project = Project::bare();
        let on_both = |program: &str, flag: &str| {
            let mut command = Command::new(program);
            command.args([flag, &fixture]).arg(project.path(".reyn")).status().unwrap().success()
        };
        assert!(on_both("cp", "-R"));
        let show = |one| project.run(&["conversation", "show", id(one)]).success().stdout;
        let all = project.conversations();
        let shown: Vec<_> = all.iter().map(show).collect();
        for word in words {
            assert_eq!(shown.iter().filter(|text| text.contains(word)).count(), 1, "{shown:?}");
        }
        assert!(!shown.iter().any(|text| text.contains("otters") && text.contains("herons")));
        project.run(&["status"]).success().stdout_has("interrupted");
        assert!(on_both("diff", "-r"));
    }
}
