//! The real binary on a pseudo-terminal, seen through a terminal emulator.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use rustix::process::{Pid, Signal, kill_process};

use super::project::BINARY;
use super::{PATIENCE, Project, wait_for};

pub const ESC: &str = "\x1b[27u";
pub const UP: &str = "\x1b[A";
pub const PAGE_UP: &str = "\x1b[5~";
pub const PAGE_DOWN: &str = "\x1b[6~";
pub const BEGIN_FRAME: &str = "\x1b[?2026h";
pub const END_FRAME: &str = "\x1b[?2026l";

struct Seen {
    emulator: vt100::Parser,
    bytes: Vec<u8>,
    shown: usize,
}

impl Seen {
    /// As in a real terminal, a synchronized update shows only once it is whole.
    fn add(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        let new = &self.bytes[self.shown..];
        let last =
            |mark: &str| new.windows(mark.len()).rposition(|window| window == mark.as_bytes());
        let whole =
            last(BEGIN_FRAME).filter(|&begin| Some(begin) > last(END_FRAME)).unwrap_or(new.len());
        self.emulator.process(&new[..whole]);
        self.shown += whole;
    }
}

pub struct Console {
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    seen: Arc<Mutex<Seen>>,
}

fn size(cols: u16, rows: u16) -> PtySize {
    PtySize { rows, cols, ..PtySize::default() }
}

impl Project {
    /// Returns once the first frame is on screen.
    pub fn console(&self, columns: u16, rows: u16) -> Console {
        let console = self.in_terminal(&[BINARY], columns, rows);
        console.wait_for(" Chat ");
        console
    }

    /// Runs `program` with the project's flags after it.
    pub fn in_terminal(&self, program: &[&str], columns: u16, rows: u16) -> Console {
        let mut command = CommandBuilder::new(program[0]);
        command.args(&program[1..]);
        command.args(&self.flags);
        command.cwd(&self.root);
        command.env_clear();
        for (name, value) in &self.env {
            command.env(name, value);
        }
        let pty = native_pty_system().openpty(size(columns, rows)).unwrap();
        let child = pty.slave.spawn_command(command).unwrap();
        let emulator = vt100::Parser::new(rows.try_into().unwrap(), columns.try_into().unwrap(), 0);
        let seen = Arc::new(Mutex::new(Seen { emulator, bytes: Vec::new(), shown: 0 }));
        let (mut output, shared) = (pty.master.try_clone_reader().unwrap(), seen.clone());
        thread::spawn(move || {
            let mut bytes = vec![0; 1 << 16];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                shared.lock().unwrap().add(&bytes[..count]);
            }
        });
        Console { child, keyboard: pty.master.take_writer().unwrap(), master: pty.master, seen }
    }
}

impl Console {
    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn send(&mut self, line: &str) -> &mut Self {
        self.press(line).press("\r")
    }

    pub fn paste(&mut self, text: &str) -> &mut Self {
        self.press(&format!("\x1b[200~{text}\x1b[201~"))
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.seen
            .lock()
            .unwrap()
            .emulator
            .screen_mut()
            .set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
        self.master.resize(size(columns, rows)).unwrap();
    }

    pub fn screen(&self) -> vt100::Screen {
        self.seen.lock().unwrap().emulator.screen().clone()
    }

    pub fn text(&self) -> String {
        text(&self.screen())
    }

    /// All that the program has written.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.seen.lock().unwrap().bytes).into_owned()
    }

    /// Gives the text of the first screen that `holds`.
    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let text = self.text();
            if holds(&text) {
                return text;
            }
            assert!(Instant::now() < deadline, "gave up waiting for {what}:\n{text}");
            thread::sleep(Duration::from_millis(5));
        }
    }

    #[track_caller]
    pub fn wait_for(&self, wanted: &str) -> String {
        self.wait_until(wanted, |text| text.contains(wanted))
    }

    #[track_caller]
    pub fn wait_without(&self, unwanted: &str) -> String {
        self.wait_until(&format!("no {unwanted}"), |text| !text.contains(unwanted))
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid().cast_signed()).unwrap(), signal).unwrap();
    }

    /// Gives the exit code.
    #[track_caller]
    pub fn wait(&mut self) -> u32 {
        wait_for("the console's exit", || self.child.try_wait().unwrap()).exit_code()
    }

    /// Whether the terminal is in canonical mode with echo, as a shell leaves it.
    pub fn is_cooked(&self) -> bool {
        let modes = format!("{:?}", self.master.get_termios().unwrap().local_flags);
        modes.contains("ICANON")
    }
}

/// `kill -9`.
impl Drop for Console {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(Signal::KILL);
            self.child.wait().unwrap();
        }
    }
}

fn text(screen: &vt100::Screen) -> String {
    screen.rows(0, screen.size().1.get()).collect::<Vec<_>>().join("\n")
}
