//! A snapshot of each pane and overlay, drawn from a fixed history, and the manual's tables.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crossterm::event::{Event as Input, KeyCode, KeyEvent};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use insta::assert_snapshot;
use jiff::tz::TimeZone;
use ratatui::buffer::{Buffer, CellWidth};
use ratatui::layout::Rect;
use tokio::sync::mpsc;

use super::app::App;
use super::input::{BINDINGS, Keymap};
use super::overlay::{Overlay, dialogs};
use super::{ConsoleOptions, Host, Listing, ModelStatus};
use reyn_core::link::ToClient;
use reyn_core::plan::Plan;
use reyn_core::state::{Conversation, EventQuery, LastSeen, State};
use reyn_core::testing::{History, completed, replied, spec};
use reyn_protocol::{
    Addressee, AgentName, Approval, Ask, ChangeOwner, ChatEntry, Decision, Diff, Event, EventKind,
    Intent, Live, MessageMeta, PlanSpec, Refusal, RoutingMode, Seq, Subject, Tallies, ToolResult,
    UndoPreview, slash,
};

/// A project with nothing on disk, whose built-in model has yet to be downloaded.
struct Empty;

impl Host for Empty {
    fn chat(&self, _: &Conversation, _: Range<Seq>, _: usize) -> Result<Vec<ChatEntry>, Refusal> {
        Ok(Vec::new())
    }
    fn events(&self, _: &EventQuery) -> Result<Vec<Event>, Refusal> {
        Ok(Vec::new())
    }
    fn completed_plan(&self, _: &str) -> Option<Plan> {
        None
    }
    fn plan(&self, _: &str) -> Result<Plan, Refusal> {
        Err(Refusal::not_found("no plan"))
    }
    fn diff(&self, _: &ChangeOwner) -> Result<Diff, Refusal> {
        Ok(Diff::default())
    }
    fn preview_undo(&self, _: &ChangeOwner) -> Result<UndoPreview, Refusal> {
        Ok(UndoPreview::default())
    }
    fn tallies(&self) -> Tallies {
        Tallies::new()
    }
    fn skills(&self, _: &AgentName) -> Listing {
        Listing::default()
    }
    fn agents(&self) -> Listing {
        Listing::default()
    }
    fn agent(&self, _: &str) -> Result<AgentName, Refusal> {
        Ok(AgentName::default())
    }
    fn memory(&self, _: &AgentName) -> Listing {
        Listing::default()
    }
    fn project_files(&self) -> Vec<String> {
        Vec::new()
    }
    fn read_plan(&self, _: &str) -> Result<(PlanSpec, Vec<String>), Refusal> {
        Err(Refusal::not_found("no file"))
    }
    fn save_plan(&self, _: &str, _: &PlanSpec) -> Result<(), Refusal> {
        Ok(())
    }
    fn create_file(&self, _: &str, _: &str) -> Result<(), Refusal> {
        Ok(())
    }
    fn typed(&self) -> Vec<String> {
        Vec::new()
    }
    fn keep_typed(&self, _: &str, _: reyn_protocol::ConversationId) {}
    fn auto(&self) -> Option<bool> {
        None
    }
    fn model(&self) -> ModelStatus {
        ModelStatus {
            name: Some("ollama/qwen3".into()),
            languages: "English",
            ..ModelStatus::default()
        }
    }
    fn builtin_model(&self) -> Option<ModelStatus> {
        Some(ModelStatus {
            name: None,
            is_builtin: true,
            download: Some(3_400_000_000),
            languages: "English",
        })
    }
    fn list_models(self: Arc<Self>, _: bool) -> BoxFuture<'static, Listing> {
        async { Listing::default() }.boxed()
    }
    fn choose_model(&self, _: &str) -> Result<(), Refusal> {
        Ok(())
    }
}

const PLAN: &str = "goal: Choose a database
steps:
  - {id: sqlite, description: Describe SQLite, tools: [shell]}
  - {id: postgres, description: PostgreSQLを説明する}
  - {id: costs, description: Work out the costs, depends_on: [sqlite], tools: [write_file]}
  - {id: pick, description: Recommend one, depends_on: [postgres, costs]}";

fn history() -> History {
    let mut history = History::default();
    let asked = Subject { chain_id: "c".parse().ok(), ..Subject::default() };
    history.record(
        asked.clone(),
        EventKind::UserMessageReceived { text: "What is a WAL?".into(), mode: RoutingMode::Route },
    );
    let turn = Subject { turn: Some(1), ..asked };
    history.record(
        turn.clone(),
        EventKind::RoutingDecided(Box::new(Decision::new(Intent::StableKnowledge, 0.93))),
    );
    let text = "A **write-ahead log**:\n\n- append\n- sync\n\n|step|ms|\n|-|-:|\n|sync|1|\n\n```rust\nlog.sync()?;\n```";
    history.record(
        turn,
        EventKind::AgentMessage { text: text.into(), meta: MessageMeta::default(), interim: false },
    );

    history.start_plan("abc1", spec(PLAN));
    history.run_step("abc1", 0, "SQLite is a server.");
    let steps = vec!["sqlite".parse().unwrap()];
    history.on_step("abc1", 0, reyn_core::testing::cleared(steps));
    let (tool, action) = (String::from("shell"), "sqlite3 --version".into());
    for kind in [
        EventKind::PlanStepStarted,
        EventKind::ToolStarted { tool: tool.clone(), action, side_effects: true, process: None },
        EventKind::ToolCompleted {
            shown: None,
            tool,
            result: ToolResult::ok("3.50.4"),
            duration_ms: 12,
        },
        replied("SQLite is a file."),
        completed("SQLite is a file."),
    ] {
        history.on_step("abc1", 0, kind);
    }
    history.on_step("abc1", 1, EventKind::PlanStepStarted);
    history.on_step("abc1", 2, EventKind::PlanStepStarted);
    let diff = Some("--- costs.md\n+++ costs.md\n@@ -1 +1 @@\n-unknown\n+free\n".into());
    let ask = Ask::Approval(Approval {
        tool: "write_file".into(),
        action: "costs.md".into(),
        diff,
        ..Approval::default()
    });
    let (question_id, root) = ("q1".parse().unwrap(), "abc1".parse().unwrap());
    history.on_step("abc1", 2, EventKind::QuestionAsked { question_id, root, ask });
    let job = history.plan("abc1").job(1);
    history.updates.push(ToClient::Live(job, Live::Text("PostgreSQLはサーバーとして動く".into())));
    history
}

fn console(history: History) -> App {
    let options = ConsoleOptions {
        to: Addressee::default(),
        seen: Some(LastSeen::default()),
        keys: BTreeMap::new(),
        mouse: true,
        notify: true,
        language: reyn_protocol::Language::English,
        warnings: Vec::new(),
    };
    let (mut app, _) =
        App::new(State::default(), mpsc::unbounded_channel().0, Arc::new(Empty), options);
    (app.scene.now, app.scene.zone) = (history.now(), TimeZone::UTC);
    for update in history.updates {
        app.on_update(update);
    }
    app
}

fn press(app: &mut App, keys: &str) {
    for key in keys.chars() {
        let code = match key {
            '\t' => KeyCode::Tab,
            '\n' => KeyCode::Enter,
            key => KeyCode::Char(key),
        };
        app.on_input(Input::Key(KeyEvent::from(code)));
    }
}

fn text(buffer: &Buffer) -> String {
    let line = |y| {
        let next = |&x: &u16| {
            Some(x + buffer[(x, y)].cell_width().max(1)).filter(|x| *x < buffer.area.width)
        };
        let line: String =
            std::iter::successors(Some(0), next).map(|x| buffer[(x, y)].symbol()).collect();
        line.trim_end().to_owned()
    };
    (0..buffer.area.height).map(line).collect::<Vec<_>>().join("\n")
}

fn screen(app: &mut App, width: u16, height: u16) -> String {
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
    app.draw(&mut buffer);
    text(&buffer)
}

/// After dozens of plans: many completed, one failed of two causes, and one that asks.
fn morning() -> History {
    let mut history = history();
    for at in 0..30 {
        let id = format!("done{at:02}");
        history.start_plan(
            &id,
            spec(&format!("{{goal: 章{at}を訳す, steps: [{{id: a, description: A}}]}}")),
        );
        history.run_step(&id, 0, "done");
        history.deliver(&id);
    }
    let steps: Vec<_> = (0..200).map(|at| format!("{{id: m{at}, description: Port it}}")).collect();
    let goal = "Port every module under src/ to the new API, and keep the tests green";
    history.start_plan("port42", spec(&format!("goal: {goal}\nsteps: [{}]", steps.join(", "))));
    for at in 0..200 {
        let error = match at % 10 {
            1 => format!(
                "gpt refused the request (HTTP 400: src/m{at}.rs holds {at}000 tokens, which is too many)"
            ),
            2 if at < 40 => format!("m{at} did not finish in 200 turns"),
            _ => {
                history.run_step("port42", at, "ported");
                continue;
            }
        };
        history.on_step("port42", at, EventKind::PlanStepStarted);
        history.on_step("port42", at, EventKind::PlanStepFailed { error: error.into() });
    }
    history.on_plan("port42", EventKind::PlanFailed { error: "24 steps".into() });
    for (id, words) in [("otter234", "How do otters sleep?"), ("heron567", "鷺について教えて")]
    {
        let (chain_id, conversation_id) = (id.parse().ok(), id.parse().ok());
        let asked = Subject { chain_id, conversation_id, ..Subject::default() };
        let turn = Subject { turn: Some(history.state.seq + 1), ..asked.clone() };
        history.record(
            asked,
            EventKind::UserMessageReceived { text: words.into(), mode: RoutingMode::Route },
        );
        history.record(turn, EventKind::TurnCompleted);
    }
    history
}

#[tokio::test]
async fn the_morning_fits_80x24_and_draws_within_any_size() {
    for (name, keys) in [
        ("summary", "/status\n"),
        ("causes", "\t"),
        ("causes_inspector", "\t\n"),
        ("conversations", "/resume\n"),
    ] {
        let mut app = console(morning());
        press(&mut app, keys);
        assert_snapshot!(name, screen(&mut app, 80, 24));
        assert_draws_within_any_size(name, &mut app);
    }
}

const VIEWS: [(&str, &str); 19] = [
    ("panes", ""),
    ("completion", "/plan re"),
    ("plan_list", "/plan list\n"),
    ("cost", "/cost\n"),
    ("search", "/search sync\n"),
    ("copy", "/copy\n"),
    ("models", "/model\n"),
    ("quit", "/quit\n"),
    ("help", "\t?"),
    ("timeline", "\tz"),
    ("inbox", "/inbox\n"),
    ("deny", "/inbox\nn"),
    ("plan_inspector", "\t\n"),
    ("step_inspector", "\tj\n"),
    ("rerun", "\tjr"),
    ("edit", "\tje"),
    ("output", "\tjo"),
    ("discard", "\td"),
    ("events", "\t\tz"),
];

#[tokio::test]
async fn each_pane_and_overlay_looks_right_at_80x24() {
    for (name, keys) in VIEWS.into_iter().chain([("record", "\t\tk\n")]) {
        let mut app = console(history());
        press(&mut app, keys);
        assert_snapshot!(name, screen(&mut app, 80, 24));
    }
    assert_snapshot!("wide", screen(&mut console(history()), 160, 48));
    assert_snapshot!("first_screen", screen(&mut console(History::default()), 80, 24));

    let alone = |mut overlay: Overlay| {
        let mut buffer = Buffer::empty(Rect::new(0, 0, 80, 12));
        let area = buffer.area;
        overlay.draw(&mut buffer, area, &super::text::Painter::default());
        text(&buffer)
    };
    assert_snapshot!(
        "trust",
        alone(dialogs::trust(&["loosen a permission: permissions.shell".into()]))
    );
    let waiting = reyn_protocol::Command::Recover;
    assert_snapshot!(
        "download",
        alone(super::overlay::picker::download(3_400_000_000, "English", &waiting))
    );
}

#[tokio::test]
async fn every_view_draws_within_any_size() {
    for (name, keys) in VIEWS {
        let mut app = console(history());
        press(&mut app, keys);
        assert_draws_within_any_size(name, &mut app);
    }
}

fn assert_draws_within_any_size(name: &str, app: &mut App) {
    for width in [1, 5, 8, 9, 13, 20, 33, 63, 64, 65, 300] {
        for height in [1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 70] {
            assert!(!screen(app, width, height).trim().is_empty(), "{name} at {width}x{height}");
        }
    }
}

#[test]
fn the_manual_lists_every_key_and_command() {
    let (manual, keymap) = (include_str!("../../docs/console.md"), Keymap::new(&BTreeMap::new()).0);
    let keys = BINDINGS.iter().map(|binding| {
        let (keys, context) = (keymap.keys(binding.action).join("`, `"), binding.context.title());
        format!("| {context} | `{keys}` | {} | `{}` |\n", binding.help, binding.name)
    });
    let commands = slash::COMMANDS
        .iter()
        .map(|command| format!("| `{}` | {} |\n", command.usage(), command.help));
    for table in [keys.collect::<String>(), commands.collect()] {
        assert!(
            manual.contains(&format!("-|\n{table}\n")),
            "docs/console.md should have:\n{table}"
        );
    }
}
