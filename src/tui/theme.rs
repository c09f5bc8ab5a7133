//! Styles and symbols. Only the terminal's own palette is used, and no background is painted, so
//! the console suits light and dark themes alike. Each state has a symbol as well as a colour.

use jiff::Timestamp;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Span;
use ratatui::widgets::{Block, BorderType};

use reyn_core::plan::StepState;
use reyn_core::state::PlanStatus;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = PLAIN.add_modifier(Modifier::BOLD);
pub const DIM: Style = PLAIN.add_modifier(Modifier::DIM);
pub const ASIDE: Style = DIM.add_modifier(Modifier::ITALIC);
pub const ACCENT: Style = PLAIN.fg(Color::Cyan);
pub const HEADING: Style = ACCENT.add_modifier(Modifier::BOLD);
pub const GOOD: Style = PLAIN.fg(Color::Green);
pub const BAD: Style = PLAIN.fg(Color::Red);
pub const ATTENTION: Style = PLAIN.fg(Color::Yellow);
pub const SPECIAL: Style = PLAIN.fg(Color::Magenta);
pub const CHOSEN: Style = HEADING.add_modifier(Modifier::REVERSED);
pub const BADGE: Style = SPECIAL.add_modifier(Modifier::BOLD.union(Modifier::REVERSED));

/// How long the spinner shows each of its frames.
pub const TICK_MS: u64 = 100;

pub fn spinner(now: Timestamp) -> Span<'static> {
    const FRAMES: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
    let frame = now.as_millisecond().unsigned_abs() / TICK_MS;
    Span::styled(FRAMES[frame as usize % FRAMES.len()], ACCENT)
}

/// An undone unit keeps its state, and loses its tick.
pub fn unit_symbol(state: StepState, is_undone: bool, now: Timestamp) -> Span<'static> {
    if is_undone && state == StepState::Completed {
        return Span::styled("↶", ATTENTION);
    }
    step_symbol(state, now)
}

fn step_symbol(state: StepState, now: Timestamp) -> Span<'static> {
    match state {
        StepState::Pending => Span::styled("○", DIM),
        StepState::Running | StepState::Spread => spinner(now),
        StepState::Waiting => Span::styled("?", SPECIAL.patch(BOLD)),
        StepState::Delegated => Span::styled("→", ACCENT),
        StepState::Completed => Span::styled("✓", GOOD),
        StepState::Failed => Span::styled("✗", BAD),
        StepState::Tolerated => Span::styled("✗", ATTENTION),
        StepState::Skipped => Span::styled("–", DIM),
        StepState::Discarded => Span::styled("⊘", DIM),
    }
}

pub fn status(status: PlanStatus) -> Style {
    match status {
        PlanStatus::Running => ACCENT,
        PlanStatus::Waiting => SPECIAL,
        PlanStatus::Paused | PlanStatus::Interrupted => ATTENTION,
        PlanStatus::Failed => BAD,
        PlanStatus::Completed => GOOD,
    }
}

/// A pane's or an overlay's border. The one with the keyboard has a reversed title.
pub fn frame(title: &str, focused: bool) -> Block<'static> {
    let (border, label) = if focused { (ACCENT, CHOSEN) } else { (DIM, BOLD) };
    let title = Span::styled(format!(" {title} "), Style::reset().patch(label));
    Block::bordered().border_type(BorderType::Rounded).border_style(border).title(title)
}

/// `━━━───`, filled to `done` out of `total`.
pub fn bar(done: u64, total: u64, width: usize, style: Style) -> [Span<'static>; 2] {
    let filled = (done.min(total) * width as u64 / total.max(1)) as usize;
    [Span::styled("━".repeat(filled), style), Span::styled("─".repeat(width - filled), DIM)]
}
