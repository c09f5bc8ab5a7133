//! A provider's own fields, nested almost as deep as JSON can be read.

use serde_json::{Value, json};

use super::{call, delta, finish, first, reading, run_plan, with_plan};
use crate::support::{Model, Project, Reply};

#[test]
fn a_deeply_nested_field_is_read_again_and_goes_back_unchanged() {
    let deep = (0..119).fold(json!("signed"), |inner, _| json!([inner]));
    let model = Model::replies([
        Reply::chunks([
            delta(&json!({"reasoning_details": [deep], "thinking_blocks": [deep]})),
            call(&json!({"id": "one", "function": reading("a.txt"), "extra_content": deep})),
            finish("tool_calls"),
        ]),
        Reply::error(400, "Not now"),
        Reply::text("fine"),
    ]);
    let project = with_plan(Project::new(&model));
    let stored = first(&run_plan(&project).exits(1), "llm_called");
    let wrapped = format!("{}{stored}{}", "[".repeat(30), "]".repeat(30));
    serde_json::from_str::<Value>(&wrapped).expect("there is room for 30 more levels");

    project.run(&["plan", "resume", stored["plan_id"].as_str().unwrap()]).success();

    let requests = model.requests();
    let sent = requests[2].messages().iter().find(|it| it["role"] == "assistant").unwrap();
    assert_eq!(sent["tool_calls"][0]["extra_content"], deep);
    assert_eq!([&sent["reasoning_details"][0], &sent["thinking_blocks"][0]], [&deep; 2]);
}
