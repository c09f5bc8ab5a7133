//! Getting JSON from models that take a schema, only JSON mode, or neither.

use serde_json::{Value, json};

use super::assert_has;
use crate::support::routing::Route;
use crate::support::{Model, Project, Reply, Request};

fn format(request: &Request) -> Value {
    request.body["response_format"]["type"].clone()
}

/// What the router would be told if the request had kept the schema of the first one.
fn routed(route: &Route, request: &Request, schema: &str) -> Reply {
    let mut body = Value::clone(&request.body);
    body["response_format"] = json!({"json_schema": {"name": schema}});
    route.answer(&Request { body: body.into(), ..request.clone() }).unwrap()
}

#[test]
fn a_refused_schema_gives_way_to_json_mode_and_then_to_the_prompt() {
    for (refused, expected) in [
        (0, json!(["json_schema"])),
        (1, json!(["json_schema", "json_object"])),
        (2, json!(["json_schema", "json_object", null])),
    ] {
        let model = Model::start(move |request| {
            if request.index < refused {
                return Reply::error(400, "This response_format type is unavailable now");
            }
            routed(&Route::chitchat(), request, "classify")
        });
        Project::new(&model).run(&["route", "Hello"]).success().stdout_has("chitchat");

        let requests = model.requests();
        let (_reply, routing) = requests.split_last().unwrap();
        assert_eq!(routing.iter().map(format).collect::<Value>(), expected);
        assert_eq!(requests[refused].system().contains("JSON Schema"), refused > 0);
    }
}

#[test]
fn a_schema_that_is_ignored_is_shown_in_the_next_prompt() {
    let model = Model::start(|request| {
        if request.system().contains("JSON Schema") {
            routed(&Route::chitchat(), request, "classify")
        } else {
            Reply::text("Hello to you too!")
        }
    });
    Project::new(&model).run(&["route", "Hello"]).success().stdout_has("chitchat");
    assert_has(&model.requests()[1].system(), "\"confidence\"");
}

#[test]
fn only_ollama_is_sent_a_temperature_and_only_for_decisions() {
    for (fingerprint, expected) in
        [("fp_other", json!([null, null])), ("fp_ollama", json!([null, 0, null]))]
    {
        let model = Model::start(move |request| {
            let text = if request.schema().is_some() {
                r#"{"intent": "chitchat", "confidence": 1}"#
            } else {
                "Hi"
            };
            Reply::new()
                .chunk(&json!({"system_fingerprint": fingerprint, "choices": []}))
                .more(text)
        });
        Project::new(&model).run(&["run", "Hello"]).success().stdout_has("Hi");
        let sent = model.requests().into_iter().map(|request| request.body["temperature"].clone());
        assert_eq!(sent.collect::<Value>(), expected);
    }
}
