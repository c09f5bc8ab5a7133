//! What the operator types: which of it runs, and where it stays.

use super::*;
use crate::conversations::{echoing, id};

#[test]
fn only_a_typed_ascii_bang_starts_a_command() {
    let model = echoing();
    let project = Project::new(&model);
    let mut console = project.console(120, 40);
    console.send("！`touch wide` とは").wait_for("re: ！`touch wide`");
    console.paste("!touch pasted").press("\r").wait_for("re: !touch pasted");
    // It is a message also when it is recalled, or too long to be shown.
    console.press("\x1b[A again\r").wait_for("re: !touch pasted again");
    console.paste(&format!("!touch long{}", "\n#".repeat(20))).press("\r");
    model.wait_for(|request| request.user().starts_with("!touch long"));

    console.press("!").paste("touch typed").press("\r");
    crate::support::wait_until("the command", || project.path("typed").exists());
    assert!(["wide", "pasted", "long"].iter().all(|name| !project.path(name).exists()));
}

#[test]
fn removing_a_conversation_removes_what_was_typed_in_it() {
    let model = echoing();
    let project = Project::new(&model);
    project.run(&["run", "about voles"]).success();
    project.write(".reyn/state/typed.jsonl", "\"about voles\"\n\"about moles\"\n");
    let mut console = project.console(120, 40);
    console.send("about otters").wait_for("re: about otters");
    console.press("an unsent draft").wait_for("an unsent draft");
    console.press("\x03").wait_without("an unsent draft");
    console.send("/new").wait_for("history_cleared");
    console.send("about herons").wait_for("re: about herons");

    project.run(&["conversation", "rm", id(&project.conversations()[1])]).success();
    let typed = || project.read(".reyn/state/typed.jsonl");
    crate::support::wait_until("the removal", || !typed().contains("otters"));
    assert!(!typed().contains("voles") && !typed().contains("unsent"), "{}", typed());
    assert!(typed().contains("moles") && typed().contains("herons"), "{}", typed());
}

#[test]
fn the_editor_works_in_a_folder_that_nobody_else_can_enter() {
    let model = echoing();
    let editor = r#"sh -c 'ls -ld "$(dirname "$0")" | cut -c 1-10 > "$0"'"#;
    let project = Project::new(&model).with_env("EDITOR", editor);
    project.console(100, 30).press("draft\x07").wait_for("drwx------");
}
