//! Switching the terminal's modes on, and all of them off again.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, panic, thread};

use crossterm::event::{
    DisableBracketedPaste, EnableBracketedPaste, KeyboardEnhancementFlags,
    PopKeyboardEnhancementFlags, PushKeyboardEnhancementFlags,
};
use crossterm::terminal::{
    DisableLineWrap, EnableLineWrap, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode,
    enable_raw_mode,
};
use crossterm::{cursor, execute};

/// Global, because the panic hook needs it.
static ENTERED: AtomicBool = AtomicBool::new(false);

pub fn enter(mouse: bool) -> io::Result<()> {
    enable_raw_mode()?;
    ENTERED.store(true, Ordering::SeqCst);
    // A terminal that cannot tell Shift+Enter apart ignores the request. Asking first would stall.
    let keys = PushKeyboardEnhancementFlags(KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES);
    execute!(io::stdout(), EnterAlternateScreen, DisableLineWrap, EnableBracketedPaste, keys)?;
    capture_mouse(mouse)
}

/// Asks for buttons and the wheel only. crossterm's command would also report every movement.
pub fn capture_mouse(capture: bool) -> io::Result<()> {
    super::write(if capture { b"\x1b[?1000h\x1b[?1006h" } else { b"\x1b[?1006l\x1b[?1000l" })
}

/// Errors are ignored: they mean that the terminal is gone.
pub fn leave() {
    if ENTERED.swap(false, Ordering::SeqCst) {
        let _ = capture_mouse(false);
        let _ = execute!(
            io::stdout(),
            PopKeyboardEnhancementFlags,
            DisableBracketedPaste,
            EnableLineWrap,
            LeaveAlternateScreen,
            cursor::Show,
        );
        let _ = disable_raw_mode();
    }
}

/// A panic of the console's own thread restores the terminal, so that its message can be read.
/// The process survives any other, which therefore goes to the log and not over the screen.
pub fn restore_on_panic() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let (console, report) = (thread::current().id(), panic::take_hook());
        panic::set_hook(Box::new(move |panic| {
            if thread::current().id() == console {
                leave();
            }
            if ENTERED.load(Ordering::SeqCst) { tracing::error!("{panic}") } else { report(panic) }
        }));
    });
}

#[cfg(test)]
mod tests {
    use std::env;
    use std::io::Read;

    use portable_pty::{CommandBuilder, PtySize, native_pty_system};

    /// No input makes the binary panic, so this test runs itself on a terminal, and panics there.
    #[test]
    fn a_panic_restores_the_modes_before_its_message() {
        const INSIDE: &str = "REYN_TEST_PANIC";
        if env::var_os(INSIDE).is_some() {
            super::restore_on_panic();
            super::enter(true).unwrap();
            std::thread::spawn(|| panic!("a worker's fault")).join().unwrap_err();
            panic!("the console's fault");
        }
        let mut command = CommandBuilder::new(env::current_exe().unwrap());
        command.args(["a_panic_restores_the_modes", "--nocapture"]);
        command.env(INSIDE, "1");
        let pty = native_pty_system().openpty(PtySize::default()).unwrap();
        let modes = pty.master.get_termios();
        let mut child = pty.slave.spawn_command(command).unwrap();
        drop(pty.slave);
        let mut output = String::new();
        pty.master.try_clone_reader().unwrap().read_to_string(&mut output).unwrap();
        assert!(!child.wait().unwrap().success() && pty.master.get_termios() == modes);

        let (before, _) = output.split_once("the console's fault").unwrap();
        let mut emulator = vt100::Parser::default();
        emulator.process(before.as_bytes());
        let screen = emulator.screen();
        assert!(before.contains("\x1b[?1049h") && !output.contains("a worker's fault"));
        assert!(!screen.alternate_screen() && !screen.bracketed_paste());
        assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::None);
    }
}
