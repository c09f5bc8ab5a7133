//! Which turns wait for each other.

use crate::support::routing::{self, Route};
use crate::support::{Gate, Project, Reply};

#[test]
fn turns_of_different_conversations_run_side_by_side_and_those_of_one_in_order() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = routing::model(
        |_| Route::chitchat(),
        move |request| match request.user() {
            "first" => Reply::text("re first").after(&held),
            other => Reply::text(format!("re {other}")),
        },
    );
    let project = Project::new(&model);
    project.run(&["run", "first", "--detach"]).success();
    let mut second = project.spawn(&["run", "second", "--json"]);
    second.wait_for_event("user_message_received");
    project.run(&["run", "aside", "--new"]).success().stdout_has("re aside");
    assert!(!model.requests().iter().any(|request| routing::message(request) == Some("second")));
    gate.open();
    second.wait().success();
    let reply = model.wait_for(|request| request.user() == "second");
    assert!(reply.contains("re first") && !reply.contains("aside"));
}
