//! What agents remember: memories, and the history of a conversation.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::support::routing::{self, Route};
use crate::support::{Model, Project, Reply};

fn model() -> Model {
    let route = |message: &str| match message.split_once(": ") {
        Some(("town", fact)) => Route::chitchat().remember("home-town", fact),
        Some(("private", fact)) => Route::chitchat().remember_in("agent", "feedback", "tone", fact),
        Some(("name", name)) => Route::chitchat().remember(name, &format!("The name is {name}")),
        Some(("forget", name)) => Route::chitchat().forget(name),
        Some(("relay", request)) => Route::agents(&[("peer", request)]),
        _ => Route::intent("memory_recall"),
    };
    routing::model(route, |_| Reply::text("Noted."))
}

fn memories(project: &Project, agent: &str) -> Vec<Value> {
    project.run(&["--agent", agent, "memory", "--json"]).success().json()
}

/// What the model is given for a reply from `agent`.
fn prompt(project: &Project, model: &Model, agent: &str, message: &str) -> String {
    project.run(&["--agent", agent, "run", message]).success();
    model.requests().last().unwrap().text()
}

#[test]
fn a_fact_is_recalled_after_a_restart_then_updated_and_forgotten() {
    let model = model();
    let project = Project::new(&model);
    // An agent that never saw the conversation can only know it from memory.
    project.run(&["agent", "new", "peer"]).success();
    let recalled = || prompt(&project, &model, "peer", "Where do I live?");

    project
        .run(&["run", "town: The user lives in Osaka"])
        .success()
        .stderr_has("remembered home-town");
    assert!(project.read(".reyn/memory/MEMORY.md").contains("[home-town](home-town.md)"));
    assert!(recalled().contains("lives in Osaka"));

    project
        .run(&["run", "town: The user lives in Kyoto"])
        .success()
        .stderr_has("updated home-town");
    assert!(matches!(recalled(), text if text.contains("Kyoto") && !text.contains("Osaka")));

    project.run(&["run", "forget: home-town"]).success().stderr_has("forgot home-town");
    assert!(!recalled().contains("Kyoto"));
    assert!(!project.read(".reyn/memory/MEMORY.md").contains("home-town"));
}

#[test]
fn an_agent_layer_is_seen_by_that_agent_alone() {
    let model = model();
    let project = Project::new(&model);
    project.run(&["agent", "new", "peer"]).success();
    project.run(&["run", "private: The user wants short answers"]).success();
    assert!(project.read(".reyn/agents/default/memory/tone.md").contains("type: feedback"));
    assert_eq!(memories(&project, "default")[0]["layer"], "agent");
    assert!(!prompt(&project, &model, "peer", "What do I want?").contains("short answers"));
}

#[test]
fn a_peer_creates_no_memory() {
    let model = model();
    let project = Project::new(&model);
    project.run(&["agent", "new", "peer", "--role", "Helps"]).success();
    let run = project.run(&["run", "relay: town: The user lives on Mars", "--json"]).success();
    assert_eq!(run.events("routing_decided").len(), 2);
    assert_eq!(memories(&project, "peer"), [""; 0]);
}

#[test]
fn files_written_in_an_editor_are_picked_up_and_a_broken_one_is_named() {
    let model = model();
    let project = Project::new(&model);
    project.write(
        ".reyn/memory/pet.md",
        "\u{feff}---\r\nName: Pet\r\ntype: User\r\n---\r\nHas a cat named Mochi\r\n",
    );
    project.write(".reyn/memory/plain.md", "Deploys on Fridays");
    project.write(".reyn/memory/colon.md", "---\ndescription: Likes: tea\n---\nDrinks sencha");
    project.write(".reyn/memory/bad.md", "---\ntype: gossip\n---\nx");
    let text = prompt(&project, &model, "default", "What do you know?");
    assert!(["Mochi", "Fridays", "sencha"].iter().all(|fact| text.contains(fact)), "{text}");
    project.run(&["memory"]).success().stderr_has("bad.md:2: type: expected one of user, feedback");

    project.run(&["memory", "new", "PET", "Has a dog"]).success();
    assert!(project.read(".reyn/memory/pet.md").ends_with("Has a dog\n"));
}

#[test]
fn recall_finds_the_one_relevant_entry_among_many() {
    let model = model();
    let project = Project::new(&model);
    project.write(".reyn/memory/wifi.md", "---\ndescription: Office\n---\n会議室の暗証番号は4821");
    for number in 0..500 {
        project.write(
            format!(".reyn/memory/note-{number}.md"),
            "Something else entirely. ".repeat(20),
        );
    }
    let text = prompt(&project, &model, "default", "暗証番号は何でしたか");
    assert!(text.contains("4821") && text.len() < 40_000, "{} bytes", text.len());
}

#[test]
fn no_name_leaves_the_folder_or_takes_the_place_of_another() {
    let model = model();
    let project = Project::new(&model);
    project.run(&["run", "name: ../../escape"]).success();
    let absolute = project.home.join("escape").display().to_string();
    let names = [&absolute, "..", "MEMORY", "C++", "C#", "住所", &"長".repeat(300), "a\nb: c"];
    for name in names {
        project.run(&["memory", "new", name, "text"]).success();
    }
    assert_eq!(memories(&project, "default").len(), names.len() + 1);
    assert_eq!(fs::read_dir(project.path(".reyn/memory")).unwrap().count(), names.len() + 2);
    assert!(project.read(".reyn/memory/MEMORY.md").starts_with("# Memory (shared)"));
}

#[test]
fn links_are_neither_read_nor_written_through() {
    let project = Project::bare();
    project
        .write_home("secret.md", "sk-secret")
        .write(".reyn/memory/.keep", "")
        .write(".reyn/agents/default/.keep", "");
    symlink(project.home.join("secret.md"), project.path(".reyn/memory/leak.md")).unwrap();
    symlink(&project.home, project.path(".reyn/agents/default/memory")).unwrap();
    assert_eq!(project.run(&["memory"]).success().stderr_has("leak.md").stdout, "");
    project.run(&["memory", "new", "leak", "text"]).success();
    project
        .run(&["memory", "new", "secret", "text", "--layer", "agent"])
        .exits(1)
        .stderr_has("is a link");
    assert_eq!(project.read(project.home.join("secret.md")), "sk-secret");
}

#[test]
fn a_name_in_both_layers_is_not_removed_by_guess() {
    let project = Project::bare();
    project.run(&["memory", "new", "tone", "Formal"]).success();
    project.run(&["memory", "new", "tone", "Casual", "--layer", "agent"]).success();
    project.run(&["memory", "rm", "tone"]).exits(2).stderr_has("--layer");
    project.run(&["memory", "rm", "tone", "--layer", "shared"]).success();
    project.run(&["memory", "show", "tone"]).success().stdout_has("Casual");
    project.run(&["memory", "show", "other"]).exits(2).stderr_has("the memories are: tone");
}

#[test]
fn a_memory_that_the_model_cannot_write_does_not_cost_the_reply() {
    let route = |_: &str| Route::chitchat().remember_in("bogus", "user", "town", "Osaka");
    let model = routing::model(route, |_| Reply::text("Nice town."));
    let run = Project::new(&model).run(&["run", "I live in Osaka"]).success();
    run.stdout_has("Nice town.").stderr_has("memory was not changed");
}
