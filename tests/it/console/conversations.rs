//! `/new` and `/resume`.

use super::chat_pane;
use crate::conversations::{echoing, id};
use crate::support::plans::output;
use crate::support::project::BINARY;
use crate::support::terminal::Console;
use crate::support::{Gate, Model, Project};

#[track_caller]
fn wait_for_chat(console: &Console, shown: &str, gone: &str) {
    console.wait_until(shown, |screen| {
        let chat = chat_pane(screen);
        chat.contains(shown) && !chat.contains(gone)
    });
}

#[test]
fn resume_goes_back_by_picker_words_or_id_in_every_console_that_is_not_pinned() {
    let model = echoing();
    let project = Project::new(&model);
    let (mut console, other) = (project.console(120, 30), project.console(120, 30));
    console.send("/resume").wait_for("no earlier conversation");
    for topic in ["About otters", "About herons", "Moles dig"] {
        console.send("/new").wait_for("Ask for anything");
        console.send(topic).wait_for(&format!("● re: {topic}"));
    }
    let moles = id(&project.conversations()[0]).to_owned();
    let mut pinned = project.in_terminal(&[BINARY, "--conversation", &moles], 120, 30);
    pinned.wait_for("● re: Moles dig");

    console.send("/resume").wait_for("› About herons");
    console.send("zebra").wait_for("Nothing fits");
    console.press("\x15OTT").wait_for("› About otters");
    console.press("\r");
    wait_for_chat(&console, "re: About otters", "Moles");
    wait_for_chat(&other, "re: About otters", "Moles");
    console.send("and beavers?").wait_for("● re: and beavers?");
    let request = model.requests().pop().unwrap();
    assert!(request.contains("otters") && !request.contains("herons"));
    pinned.wait_for("in another conversation");
    wait_for_chat(&pinned, "re: Moles dig", "otters");

    console.send("/resume zebra").wait_for("no conversation \"zebra\"");
    console.send(&format!("/resume {}", &moles[..6]));
    wait_for_chat(&console, "re: Moles dig", "otters");
    console.send("/resume about").wait_for("Resume a conversation");
    pinned.send("/resume about her");
    wait_for_chat(&pinned, "re: About herons", "Moles");
    wait_for_chat(&other, "re: About herons", "Moles");
}

#[test]
fn a_plan_that_answers_in_another_conversation_is_pointed_to() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = Model::start(move |request| output(request).after(&held));
    let project = Project::new(&model);
    let mut console = project.plan("a").console(160, 30);
    console.send("/plan run plan.json").wait_for("] started: ");
    let command = format!("/resume {}", id(&project.conversations()[0]));
    console.send("/new").wait_for("Ask for anything");
    gate.open();
    wait_for_chat(&console, &format!("answered in another conversation: {command}"), "out-a");
    console.send(&command);
    wait_for_chat(&console, "out-a", "another conversation");
}
