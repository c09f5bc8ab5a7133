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
