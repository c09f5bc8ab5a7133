//! The terminal itself. Whatever ends the console, the shell gets it back as it was.

mod keyboard;
mod modes;
mod paint;

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::{env, fs};

use crossterm::clipboard::CopyToClipboard;
use crossterm::event::Event;
use crossterm::execute;
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Color;
use rustix::process::{Signal, kill_current_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::signal::unix::{self, SignalKind, signal};

use self::keyboard::Keyboard;
use self::paint::Frame;
use reyn_protocol::{limits, text};

pub enum TerminalInput {
    Event(Event),
    /// A signal asks the process to end, or the terminal is gone.
    Closed,
}

pub struct Terminal {
    keyboard: Keyboard,
    /// What the screen shows now, if that is known.
    shown: Option<Frame>,
    colour: bool,
    mouse: bool,
    terminate: unix::Signal,
    hang_up: unix::Signal,
    interrupt: unix::Signal,
    resume: unix::Signal,
}

impl Terminal {
    pub fn open(mouse: bool) -> io::Result<Self> {
        let terminal = Self {
            terminate: signal(SignalKind::terminate())?,
            hang_up: signal(SignalKind::hangup())?,
            interrupt: signal(SignalKind::interrupt())?,
            resume: signal(SignalKind::from_raw(Signal::CONT.as_raw()))?,
            colour: env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            keyboard: Keyboard::start(),
            shown: None,
            mouse,
        };
        modes::restore_on_panic();
        modes::enter(mouse)?;
        Ok(terminal)
    }

    /// Hands the keyboard over cleanly, for when something else is about to read it.
    pub async fn close(mut self) {
        self.keyboard.stop().await;
    }

    pub async fn next(&mut self) -> TerminalInput {
        let event = tokio::select! {
            biased;
            _ = self.terminate.recv() => None,
            _ = self.hang_up.recv() => None,
            _ = self.interrupt.recv() => None,
            // The shell has had the terminal, also if the stop came from outside.
            _ = self.resume.recv() => self.reenter().ok().map(|()| Event::FocusGained),
            event = self.keyboard.next() => event,
        };
        event.map_or(TerminalInput::Closed, TerminalInput::Event)
    }

    /// An event that has arrived already.
    pub fn pending(&mut self) -> Option<Event> {
        self.keyboard.pending()
    }

    /// `view` gives the place of the cursor. A frame that changes nothing writes nothing.
    pub fn draw(&mut self, view: impl FnOnce(&mut Buffer) -> Option<Position>) -> io::Result<()> {
        let (columns, rows) = crossterm::terminal::size()?;
        let mut cells = Buffer::empty(Rect::new(0, 0, columns, rows));
        let cursor = view(&mut cells);
        if !self.colour {
            for cell in &mut cells.content {
                cell.fg = Color::Reset;
            }
        }
        let frame = Frame { cells, cursor };
        write(&frame.over(self.shown.as_ref())?)?;
        self.shown = Some(frame);
        Ok(())
    }

    /// Makes the next frame a whole one.
    pub fn forget(&mut self) {
        self.shown = None;
    }

    pub fn capture_mouse(&mut self, capture: bool) -> io::Result<()> {
        self.mouse = capture;
        modes::capture_mouse(capture)
    }

    pub fn suspend(&mut self) -> io::Result<()> {
        modes::leave();
        kill_current_process_group(Signal::TSTP)?;
        self.reenter()
    }

    fn reenter(&mut self) -> io::Result<()> {
        modes::leave();
        self.forget();
        modes::enter(self.mouse)
    }

    /// Lets the operator change `text` in their own editor.
    pub async fn edit(&mut self, text: &str) -> io::Result<Result<String, String>> {
        self.keyboard.stop().await;
        modes::leave();
        let edited = run_editor(text).await;
        // A Ctrl+C in the meantime was meant for the editor.
        self.interrupt = signal(SignalKind::interrupt())?;
        self.reenter()?;
        self.keyboard = Keyboard::start();
        Ok(edited.map_err(|error| format!("the editor failed: {error}; check $VISUAL or $EDITOR")))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        modes::leave();
    }
}

fn write(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes)?;
    stdout.flush()
}

/// Rings the bell, and raises a desktop notification where the terminal has them.
pub fn notify(message: &str) -> io::Result<()> {
    write(format!("\x1b]9;reyn: {}\x1b\\\x07", text::one_line(message, 80)).as_bytes())
}

pub fn copy(text: String) -> io::Result<()> {
    execute!(io::stdout(), CopyToClipboard::to_clipboard_from(&text))?;
    // By default tmux ignores OSC 52 from a program, but passes its own buffer on that way.
    if env::var_os("TMUX").is_some() {
        tokio::spawn(async move {
            let mut tmux = Command::new("tmux");
            tmux.args(["load-buffer", "-w", "-"]).stdout(Stdio::null()).stderr(Stdio::null());
            let mut child = tmux.stdin(Stdio::piped()).spawn().ok()?;
            child.stdin.take()?.write_all(text.as_bytes()).await.ok()?;
            child.wait().await.ok()
        });
    }
    Ok(())
}

async fn run_editor(text: &str) -> io::Result<String> {
    let mut named = ["VISUAL", "EDITOR"].into_iter().flat_map(env::var);
    let editor = named.find(|name| !name.trim().is_empty()).unwrap_or_else(|| "vi".to_owned());
    // An editor saves anew, and adds swap files, with whatever mode it likes. A kill leaves those.
    let private = fs::Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("reyn-").permissions(private).tempdir()?;
    let file = folder.path().join("message.md");
    fs::write(&file, text)?;
    let mut shell = Command::new("sh");
    let status = shell.arg("-c").arg(format!("{editor} \"$1\"")).arg("sh").arg(&file).status();
    let status = status.await?;
    if !status.success() {
        return Err(io::Error::other(format!("{editor} ended with {status}")));
    }
    let edited = text::read_limited(fs::File::open(&file)?, limits::RESULT_BYTES)?;
    Ok(edited.trim_end_matches(['\r', '\n']).to_owned())
}
