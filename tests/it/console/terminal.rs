//! What the console writes to a terminal, and how it leaves it.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use super::{chat_pane, chatting};
use crate::support::project::BINARY;
use crate::support::terminal::{BEGIN_FRAME, Console, END_FRAME, ESC, PAGE_DOWN, PAGE_UP};
use crate::support::{Gate, Model, Project, Reply, wait_until};

const REDRAW: &str = "\x0c";

fn numbered(reply: Reply, lines: std::ops::Range<usize>) -> Reply {
    lines.fold(reply, |reply, line| reply.more(format!("line {line}.\n\n")))
}

#[test]
fn streaming_never_clears_the_screen_and_an_idle_console_writes_nothing() {
    let model = chatting(|_| numbered(Reply::new(), 0..500));
    let project = Project::new(&model);
    let mut console = project.console(100, 30);
    let start = console.output().len();
    console.send("go").wait_for("agent_message");
    console.press("x").wait_for("❯ x");
    let written = console.output();
    for frame in written[start..].split_inclusive(END_FRAME) {
        assert!(
            frame.starts_with(BEGIN_FRAME) && frame.ends_with(END_FRAME) && !frame.contains("[2J"),
            "{frame:?}"
        );
    }
    thread::sleep(Duration::from_millis(600));
    assert_eq!(console.output().len(), written.len());
}

#[test]
fn the_top_line_stays_through_streaming_and_resizing() {
    let gates = [Gate::new(), Gate::new()];
    let held = gates.clone();
    let model = chatting(move |_| {
        numbered(numbered(Reply::new(), 0..100).wait(&held[0]), 100..200).wait(&held[1])
    });
    let project = Project::new(&model);
    let mut console = project.console(100, 30);
    let top = |screen: &str| chat_pane(screen).trim_start().lines().next().unwrap().to_owned();
    console.send("go").wait_for("line 99.");
    let line = top(&console.press(PAGE_UP).wait_for("↓ more"));
    gates[0].open();
    assert_eq!(top(&console.wait_for("↓ new output")), line);
    console.resize(70, 20);
    assert_eq!(top(&console.press("x").wait_for("❯ x")), line);
    gates[1].open();
    assert_eq!(top(&console.wait_without("replying…")), line);
    assert!(!console.press(&PAGE_DOWN.repeat(40)).wait_for("line 199.").contains("new output"));
}

#[test]
fn keys_are_echoed_with_a_10_mb_transcript_and_the_cursor_stays_on_the_caret() {
    let model = chatting(|request| match request.user() {
        "big" => Reply::text("Some **words** in a paragraph.\n\n".repeat(330_000)),
        _ => Reply::text("still streaming").stall(),
    });
    let project = Project::new(&model);
    project.run(&["run", "big"]).success();
    let mut console = project.plan("a; b").console(100, 30);
    console.send("/plan run plan.json").wait_for("still streaming");
    console.press("日本語a\x1b[D").wait_for("❯ 日本語a");
    wait_until("the caret", || console.screen().cursor_position() == (27, 10));
    for _ in 0..3 {
        let frames = console.output().len();
        wait_until("a spinner's frame", || console.output().len() > frames);
        let screen = console.screen();
        assert_eq!((screen.cursor_position(), screen.hide_cursor()), ((27, 10), false));
    }
}

#[test]
fn a_popup_over_japanese_keeps_its_border_at_odd_and_even_columns() {
    let model = chatting(|_| Reply::text("漢字".repeat(600)));
    let project = Project::new(&model);
    project.run(&["run", "go"]).success();
    for columns in [100, 102] {
        let mut console = project.console(columns, 30);
        console.wait_for("漢字");
        console.send("/copy").wait_for("╭ Copy ");
        let (screen, left) = (console.screen(), (columns - 76) / 2);
        let column = |x| {
            (0..30).map(|y| screen.cell(y, x).unwrap().contents().to_owned()).collect::<String>()
        };
        assert!(
            column(left).contains("╭││││╰") && column(left + 75).contains("╮││││╯"),
            "{}",
            console.text()
        );
    }
}

#[test]
fn after_scrolling_wide_text_the_screen_equals_a_fresh_repaint() {
    let line = |at: usize| format!("{}ｶﾞｷﾞ ① 👍 ❤️ 👩‍👩‍👧 語 {at}.\n\n", "x".repeat(at % 5));
    let model = chatting(move |_| Reply::text((0..60).map(line).collect::<String>()));
    let project = Project::new(&model);
    let mut console = project.console(81, 24);
    console.send("go").wait_for("agent_message");
    for (at, scroll) in [PAGE_UP, "\x1b[<64;5;5M", PAGE_UP, PAGE_DOWN].into_iter().enumerate() {
        let scrolled =
            console.press(scroll).press("z").wait_for(&format!("❯ {}", "z".repeat(at + 1)));
        let written = console.output().len();
        console.press(REDRAW);
        wait_until("a repaint", || console.output()[written..].contains(END_FRAME));
        assert_eq!(console.text(), scrolled);
    }
}

#[test]
fn a_code_block_is_copied_with_osc_52_and_the_mouse_can_be_released() {
    let model = chatting(|_| Reply::text("Run:\n\n```sh\nls -l\n```"));
    let project = Project::new(&model);
    let mut console = project.console(100, 30);
    console.send("go").wait_for("agent_message");
    console.press("\x18j\r").wait_for("Copied");
    assert!(console.output().contains("\x1b]52;c;bHMgLWw"));
    assert_ne!(console.screen().mouse_protocol_mode(), vt100::MouseProtocolMode::None);
    console.press("\x1b[<0;70;25M").wait_for("enter record");
    console.press("\x1bOQ").wait_for("released");
    assert_eq!(console.screen().mouse_protocol_mode(), vt100::MouseProtocolMode::None);
}

#[track_caller]
fn assert_restored(console: &Console) {
    wait_until("the shell's screen", || {
        !console.screen().alternate_screen() && console.is_cooked()
    });
    wait_until("the cursor", || !console.screen().hide_cursor());
    let (screen, output) = (console.screen(), console.output());
    assert!(
        !screen.bracketed_paste() && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
    );
    assert_eq!(output.matches("\x1b[>1u").count(), output.matches("\x1b[<1u").count());
}

#[test]
fn modes_are_restored_after_quit_and_after_each_signal() {
    let model = Model::always("ok");
    let project = Project::new(&model);
    for signal in [None, Some(Signal::TERM), Some(Signal::HUP), Some(Signal::INT)] {
        let mut console = project.console(80, 24);
        assert!(console.screen().alternate_screen() && !console.is_cooked());
        match signal {
            Some(signal) => console.signal(signal),
            None => _ = console.press("\x03\x03"),
        }
        assert_eq!(console.wait(), 0);
        assert_restored(&console);
    }
}

#[test]
fn ctrl_z_gives_the_shell_its_terminal_and_fg_takes_it_back() {
    let model = Model::always("ok");
    let project = Project::new(&model);
    let mut console = project.in_terminal(
        &["sh", "-mc", "\"$@\"; echo at the shell; read line; fg", "sh", BINARY],
        80,
        24,
    );
    console.wait_for(" Chat ");
    console.press("draft\x1a").wait_for("at the shell");
    assert_restored(&console);
    console.press("\r").wait_for("❯ draft");
    assert_eq!(console.press("\x03\x03").wait(), 0);
}

#[test]
fn no_text_from_a_model_or_a_tool_drives_the_terminal() {
    const EVIL: &str = "\x1b]0;PWNED\x07\x1b[?1049l\u{9b}2J";
    let split = |text: &str| text.chars().fold(Reply::new(), |reply, c| reply.more(c.to_string()));
    let model =
        chatting(move |request| match (request.tools().len(), request.tool_results().len()) {
            (1, 0) => Reply::tool("shell", &serde_json::json!({"command": "cat evil"})),
            _ => split(&format!("{EVIL} &#27;]0;PWNED&#7; the end")),
        });
    let project = Project::new(&model);
    let plan = serde_json::json!({"goal": EVIL, "steps": [{"id": "a", "description": EVIL, "tools": ["shell"]}]});
    project
        .config("permissions: {shell: allow}")
        .write("evil", EVIL)
        .write("plan.json", plan.to_string());
    let mut console = project.console(120, 40);
    console.send("go").send("/plan run plan.json").wait_for("plan_completed");
    console.press("\tj\r").wait_for("shell returned");
    console.press(ESC).wait_for("plan_step_started");
    console.press("\tk\r").wait_for("\"kind\"");
    let headless = project.run(&["plan", "run", "plan.json"]).success();
    for output in
        [console.output(), headless.stdout, headless.stderr, project.run(&["events"]).stdout]
    {
        assert!(
            output.contains("PWNED")
                && !["\x1b]0;", "\x1b[?1049l", "\u{9b}"].iter().any(|code| output.contains(code))
        );
    }
}

#[test]
fn no_color_leaves_no_colour() {
    let model = chatting(|_| Reply::text("**bold** `code`"));
    for (value, is_coloured) in [("", true), ("1", false)] {
        let project = Project::new(&model).with_env("NO_COLOR", value);
        let mut console = project.console(80, 24);
        console.send("go").wait_for("agent_message");
        let screen = console.screen();
        let mut cells = (0..24).flat_map(|y| (0..80).map(move |x| (y, x)));
        assert_eq!(
            cells.any(|(y, x)| screen.cell(y, x).unwrap().fgcolor() != vt100::Color::Default),
            is_coloured
        );
    }
}
