//! The summary above the panes. It takes no keys, so a console that opens on it is ready to use.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};

use super::Border;
use crate::input::{KeyAction, KeyContext};
use crate::marks;
use crate::scene::Scene;
use crate::text::{fit, put, span};
use crate::theme::{self, ACCENT, DIM, PLAIN};
use reyn_core::state::{LastSeen, Medium, News, Tone};
use reyn_protocol::Seq;

/// What the chat keeps: its border, the composer and two lines.
const LEFT_FOR_PANES: u16 = 6;
const MOST_ROWS: usize = 18;
const MOST_COLUMNS: usize = 120;

pub struct Summary {
    seen: LastSeen,
    news: News,
    /// The event, and the number of plans in memory, that `news` was made from.
    made_from: (Seq, usize),
}

impl Summary {
    pub fn new(seen: LastSeen, Scene { state, now, .. }: &Scene) -> Self {
        let news = News::of(state, &seen, *now);
        Self { seen, news, made_from: (state.seq, state.plans.len()) }
    }

    pub fn is_worth_showing(&self) -> bool {
        self.news.is_worth_showing
    }

    /// Gives what is left of `area`.
    pub fn draw(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene) -> Rect {
        if self.made_from != (scene.state.seq, scene.state.plans.len()) {
            *self = Self::new(self.seen.clone(), scene);
        }
        let rows = usize::from(area.height.saturating_sub(LEFT_FOR_PANES + 2)).min(MOST_ROWS);
        if rows == 0 {
            return area;
        }
        let key = |action| scene.keymap.label(action, KeyContext::Chat);
        let inbox = Some(key(KeyAction::Inbox)).filter(|key| !key.is_empty());
        let columns = usize::from(area.width).saturating_sub(4).min(MOST_COLUMNS);
        let inbox = inbox.as_deref().unwrap_or("/inbox");
        let lines = self.news.lines(&Medium { columns, rows, prefix: "/", inbox });
        let height = Constraint::Length(lines.len() as u16 + 2);
        let [own, rest] = Layout::vertical([height, Constraint::Fill(1)]).areas(area);
        let hints =
            [(key(KeyAction::Stop), "close".into()), ("/status".into(), "show again".into())];
        let (note, corner) = (self.news.period(&scene.zone), marks::hints(&hints));
        let inner = Border { title: "Summary", focused: false, note, corner }.draw(buffer, own);
        for (at, line) in lines.into_iter().enumerate() {
            let row = line.into_iter().map(|(tone, text)| match tone {
                Tone::Plain => span(text, PLAIN),
                Tone::Faint => span(text, DIM),
                Tone::Name => span(text, ACCENT),
                Tone::Of(status) => span(text, theme::status(status)),
            });
            put(buffer, inner, at, &fit(row.collect(), columns));
        }
        rest
    }
}
