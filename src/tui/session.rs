//! The console's loop: wait for something to happen, let the app react, and draw.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossterm::event::Event;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Host;
use super::app::{App, ConsoleOptions, TerminalEffect};
use super::input::Keymap;
use super::overlay::{Reaction, dialogs};
use super::terminal::{self, Terminal, TerminalInput};
use super::text::Painter;
use super::theme::TICK_MS;
use crate::deed::OperatorAction;
use reyn_core::link::Link;

/// Streams are drawn at most this often. A key is drawn at once.
const FRAME: Duration = Duration::from_millis(25);
/// The most updates taken between two looks at the keyboard.
const BATCH: usize = 256;
const LAST_RECEIPTS: Duration = Duration::from_secs(1);

/// Gives whether it leaves work running.
pub async fn run(link: Link, host: Arc<dyn Host>, options: ConsoleOptions) -> io::Result<bool> {
    let Link { state, commands, mut updates } = link;
    let mut terminal = Terminal::open(options.mouse)?;
    let (mut app, mut finished) = App::new(state, commands, host, options);
    app.start();
    let painter = app.scene.painter.clone();
    let (mut drawn, mut due) = (Instant::now(), Some(Instant::now()));
    let mut batch = Vec::new();
    loop {
        if due.is_some_and(|due| due <= Instant::now()) {
            app.scene.now = Timestamp::now();
            terminal.draw(|buffer| app.draw(buffer))?;
            app.read_ahead();
            drawn = Instant::now();
            due = app.is_animated().then(|| drawn + Duration::from_millis(TICK_MS));
        }
        let mut soonest = drawn + FRAME;
        tokio::select! {
            biased;
            input = terminal.next() => {
                let TerminalInput::Event(event) = input else { break };
                app.on_input(event);
                while let Some(event) = app.effects.is_empty().then(|| terminal.pending()).flatten() {
                    app.on_input(event);
                }
                soonest = drawn;
            }
            Some(next) = finished.recv() => next(&mut app),
            () = painter.finished() => {}
            () = sleep_until(due.unwrap_or(drawn)), if due.is_some() => {}
            count = updates.recv_many(&mut batch, BATCH) => {
                if count == 0 {
                    return Err(io::Error::other("the link to the engine has broken; see the diagnostics log"));
                }
                for update in batch.drain(..) { app.on_update(update); }
            }
        }
        due = Some(due.map_or(soonest, |due| due.min(soonest)));
        if !carry_out(&mut app, &mut terminal).await? {
            break;
        }
    }
    app.keep_draft();
    drop(terminal);
    // What was typed just before quitting must still reach the engine.
    let deadline = Instant::now() + LAST_RECEIPTS;
    while app.awaits_receipt()
        && let Ok(Some(update)) = timeout_at(deadline, updates.recv()).await
    {
        app.on_update(update);
    }
    Ok(app.work_in_progress() != (0, 0))
}

/// Gives whether the console stays open.
async fn carry_out(app: &mut App, terminal: &mut Terminal) -> io::Result<bool> {
    for effect in std::mem::take(&mut app.effects) {
        match effect {
            TerminalEffect::Quit => return Ok(false),
            TerminalEffect::Suspend => terminal.suspend()?,
            TerminalEffect::Redraw => terminal.forget(),
            TerminalEffect::Mouse(capture) => terminal.capture_mouse(capture)?,
            TerminalEffect::Copy(text) => terminal::copy(text)?,
            TerminalEffect::Notify(message) => terminal::notify(&message)?,
            TerminalEffect::Editor(text) => app.on_edited(terminal.edit(&text).await?),
        }
    }
    Ok(true)
}

/// Whether the operator trusts a project that makes these requests. `None` means quit.
pub async fn ask_trust(requests: &[String]) -> io::Result<Option<bool>> {
    let mut terminal = Terminal::open(false)?;
    let (keymap, painter) = (Keymap::new(&BTreeMap::new()).0, Painter::default());
    let mut dialog = dialogs::trust(requests);
    let answer = loop {
        terminal.draw(|buffer| dialog.draw(buffer, buffer.area, &painter))?;
        let key = match terminal.next().await {
            TerminalInput::Event(Event::Key(key)) => key,
            TerminalInput::Event(_) => continue,
            TerminalInput::Closed => break None,
        };
        match dialog.key(key, &keymap) {
            Reaction::Do(OperatorAction::Quit) => break None,
            Reaction::Do(deed) => break Some(matches!(deed, OperatorAction::Trust)),
            Reaction::Stay | Reaction::Keep(_) => {}
        }
    };
    terminal.close().await;
    Ok(answer)
}
