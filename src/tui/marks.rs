//! Small pieces of a row that several panes and overlays share.

use super::text::{Row, span};
use super::theme::{BAD, BOLD, DIM, GOOD};
use reyn_protocol::Tally;

/// ` +12 −3`
pub fn tally(Tally { added, removed }: Tally) -> Row {
    vec![span(format!(" +{added}"), GOOD), span(format!(" −{removed}"), BAD)]
}

/// `enter send · tab next pane`
pub fn hints(hints: &[(String, String)]) -> Row {
    let hint =
        |(key, what): &(String, String)| vec![span(key, BOLD), span(format!(" {what}"), DIM)];
    hints.iter().map(hint).collect::<Vec<_>>().join(&span(" · ", DIM))
}
