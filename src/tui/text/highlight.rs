//! Syntax colours. Compiling a grammar takes many frames' time, so code is drawn plain at first and
//! coloured on another thread.

use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use ratatui::style::Style;
use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};
use tokio::sync::Notify;

use super::{Row, span};
use crate::theme::{ACCENT, ASIDE, ATTENTION, BAD, BOLD, GOOD, PLAIN, SPECIAL};
use reyn_host::threads;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_newlines);

static STYLES: LazyLock<Vec<(Scope, Style)>> = LazyLock::new(|| {
    let styles = [
        ("comment", ASIDE),
        ("string", GOOD),
        ("constant", ATTENTION),
        ("keyword.operator", PLAIN),
        ("keyword", SPECIAL),
        ("storage", SPECIAL),
        ("entity.name", ACCENT.patch(BOLD)),
        ("support", ACCENT),
        ("variable.function", ACCENT),
        ("markup.inserted", GOOD),
        ("markup.deleted", BAD),
    ];
    styles.into_iter().filter_map(|(name, style)| Some((Scope::new(name).ok()?, style))).collect()
});

/// One row for each line of `code`, or nothing for an unknown language.
pub fn lines(language: &str, code: &str) -> Option<Vec<Row>> {
    let language = match language {
        "" => return None,
        "ts" | "typescript" | "tsx" | "jsx" => "js",
        "shell" | "zsh" | "console" => "sh",
        other => other,
    };
    let mut parser = ParseState::new(SYNTAXES.find_syntax_by_token(language)?);
    let mut scopes = ScopeStack::new();
    let colour = |line: &str| {
        let changes = parser.parse_line(line, &SYNTAXES).ok()?;
        let pieces = ScopeRegionIterator::new(&changes, line).map(|(piece, change)| {
            scopes.apply(change).ok()?;
            Some(span(piece.trim_end_matches('\n'), style_of(&scopes)))
        });
        pieces.collect()
    };
    code.split_inclusive('\n').map(colour).collect()
}

fn style_of(scopes: &ScopeStack) -> Style {
    let styled = |scope: &Scope| STYLES.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope));
    scopes.as_slice().iter().rev().find_map(styled).map_or(PLAIN, |(_, style)| *style)
}

/// Runs slow layouts in the background, one at a time, and says when one is ready to be drawn.
#[derive(Clone, Default)]
pub struct Painter {
    turn: Arc<Mutex<()>>,
    finished: Arc<Notify>,
}

pub type Painting = Arc<OnceLock<Vec<Row>>>;

impl Painter {
    /// The work is skipped if the result has been dropped by the time its turn comes.
    pub fn start(&self, paint: impl FnOnce() -> Vec<Row> + Send + 'static) -> Painting {
        let painting = Painting::default();
        let (wanted, painter) = (Arc::downgrade(&painting), self.clone());
        _ = threads::start(move || {
            let _turn = painter.turn.lock();
            if let Some(painting) = wanted.upgrade() {
                painting.get_or_init(paint);
                painter.finished.notify_one();
            }
        });
        painting
    }

    pub async fn finished(&self) {
        self.finished.notified().await;
    }
}
