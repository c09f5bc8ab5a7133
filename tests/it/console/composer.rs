//! Typing, pasting and completing.

use super::chatting;
use crate::support::terminal::ESC;
use crate::support::{Model, Project, Reply};

fn sent(model: &Model) -> String {
    model.wait_for(|request| request.schema().is_none()).user().to_owned()
}

#[test]
fn a_paste_sends_nothing_before_enter_and_then_exactly_its_text() {
    let lines: Vec<_> = (0..200).map(|line| format!("/line {line}\t語")).collect();
    for ending in ["\n", "\r", "\r\n"] {
        let model = chatting(|_| Reply::text("ok"));
        let project = Project::new(&model);
        let mut console = project.console(100, 30);
        console.press("see ").paste(&lines.join(ending)).press(" end").wait_for("200 lines] end");
        assert!(model.requests().is_empty());
        console.press("\r");
        assert_eq!(sent(&model), format!("see {} end", lines.join("\n")));
    }
}

#[test]
fn backspace_removes_a_whole_grapheme_and_three_keys_add_a_line() {
    let model = chatting(|_| Reply::text("ok"));
    let project = Project::new(&model);
    let mut console = project.console(100, 30);
    console.press("語👩‍👩‍👧\x7fｶﾞ\x7f\na\x1b\rb\x1b[13;2uc\r");
    assert_eq!(sent(&model), "語\na\nb\nc");
}

#[test]
fn a_completed_file_is_attached() {
    let model = chatting(|_| Reply::text("ok"));
    let project = Project::new(&model);
    let mut console = project.write("docs/notes.md", "the content").console(100, 30);
    console.press("read @not").wait_for("docs/notes.md");
    console.press("\t\r");
    assert!(
        sent(&model).starts_with("read @docs/notes.md") && sent(&model).contains("the content")
    );
    console.press("/he\t\r").wait_for("Go to the next pane");
}

#[test]
fn the_editor_gets_the_draft_and_gives_back_its_text() {
    let model = chatting(|_| Reply::text("ok"));
    let project = Project::new(&model).with_env("EDITOR", "echo ' and more' >>");
    let mut console = project.console(100, 30);
    console.press("draft\x07").wait_for("draft and more");
    console.press("\r");
    assert_eq!(sent(&model), "draft and more");
}

#[test]
fn a_key_can_be_rebound_and_a_wrong_name_is_pointed_out() {
    let model = chatting(|_| Reply::text("ok"));
    let project = Project::new(&model);
    let mut console = project.config("keys: {help: ctrl+y, zom: x}").console(160, 30);
    assert!(console.wait_for("did you mean zoom").contains("ctrl+y help"));
    console.press("\x19").wait_for("Go to the next pane");
    console.press(ESC).wait_without("Go to the next pane");
}

#[test]
fn a_file_with_a_space_completes_inside_japanese_and_stays_for_the_next_message() {
    let model = chatting(|_| Reply::text("ok"));
    let project = Project::new(&model);
    let mut console = project.write("メモ 1.txt", "the content").console(100, 30);
    console.press("これを＠メ").wait_for("メモ 1.txt");
    console.press("\r\r").wait_for("● ok");
    assert!(sent(&model).contains("the content"));
    console.send("and line 1?");
    let next = model.wait_for(|request| request.user() == "and line 1?");
    assert!(next.contains("the content"));
    console.send("／help").wait_for("Go to the next pane");
}

#[test]
fn a_placeholder_is_stepped_over_and_deleted_whole() {
    let (pasted, left, right) = ("line\n".repeat(30), "\x1b[D", "\x1b[C");
    for (keys, expected) in [
        (format!("{left}<{right}>"), format!("a <{pasted}>")),
        ("\x17b".to_owned(), "a b".to_owned()),
        ("\x7fb".to_owned(), "a b".to_owned()),
        (format!("{left}\x04b"), "a b".to_owned()),
    ] {
        let model = chatting(|_| Reply::text("ok"));
        let project = Project::new(&model);
        let mut console = project.console(100, 30);
        console.press("a ").paste(&pasted).press(&keys).press("\r");
        assert_eq!(sent(&model), expected);
    }
}

#[test]
fn a_draft_and_an_edit_of_a_recalled_message_both_outlast_browsing() {
    let model = chatting(|_| Reply::text("answered"));
    let project = Project::new(&model);
    let mut console = project.console(100, 30);
    console.press("first\r").wait_for("answered");
    console.press("draft\x1b[A, edited\x1b[B again").wait_for("draft again");
    console.press("\x1b[A\r");
    model.wait_for(|request| request.schema().is_none() && request.user() == "first, edited");
}

#[test]
fn a_file_completes_after_an_opening_quote() {
    let model = chatting(|_| Reply::text("ok"));
    let project = Project::new(&model);
    let mut console = project.write("my notes.md", "the content").console(100, 30);
    console.press("see @\"my n").wait_for("my notes.md");
    console.press("\t\r").wait_for("● ok");
    assert!(
        sent(&model).starts_with("see @\"my notes.md\"") && sent(&model).contains("the content")
    );
}

#[test]
fn what_is_typed_is_taken_from_the_starting_folder() {
    let model = chatting(|_| Reply::text("ok"));
    let project = Project::new(&model);
    project.write("notes.md", "at the root").write("shop/notes.md", "in the shop");
    let in_shop = ["sh", "-c", r#"cd shop && exec "$@""#, "sh", env!("CARGO_BIN_EXE_reyn")];
    let mut console = project.in_terminal(&in_shop, 100, 30);
    console.wait_for(" Chat ");
    console.press("read @not").wait_for("../notes.md");
    console.press("\t\r");
    assert!(sent(&model).starts_with("read @notes.md") && sent(&model).contains("in the shop"));
    console.send("/export here.md").send("/export ~/there.md");
    let exported = [project.path("shop/here.md"), project.home.join("there.md")];
    crate::support::wait_until("the exports", || exported.iter().all(|file| file.exists()));
}
