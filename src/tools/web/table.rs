//! Tables as Markdown. The converter's own pads each cell to the width of its column, so one long
//! cell above many short ones takes gigabytes.

use htmd::element_handler::{Element, HandlerResult, Handlers};
use htmd::node::Node;

/// Rows without padding. A table without headers is for layout, and is left to the converter.
pub fn table(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let content = |node: &Node| {
        let content = handlers.walk_children(node, element.context).content;
        content.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    if !has_headers(element.node) {
        return handlers.fallback(element);
    }
    let mut lines = Vec::new();
    let mut has_rows = false;
    for part in &element.node.children() {
        let rows = match part.tag_name() {
            Some("caption") => {
                lines.push(format!("{}\n", content(&part)));
                continue;
            }
            Some("tr") => vec![part],
            _ => std::iter::successors(part.first_child(), Node::next_sibling).collect(),
        };
        for row in rows {
            let mut cells = Vec::new();
            for cell in &row.children() {
                if matches!(cell.tag_name(), Some("th" | "td")) {
                    cells.push(content(&cell).replace('|', r"\|"));
                }
            }
            if cells.is_empty() {
                continue;
            }
            lines.push(format!("| {} |", cells.join(" | ")));
            if !has_rows {
                lines.push(format!("|{}", " --- |".repeat(cells.len())));
                has_rows = true;
            }
        }
    }
    Some(format!("\n\n{}\n\n", lines.join("\n")).into())
}

/// Those of a table inside it do not count.
fn has_headers(node: &Node) -> bool {
    node.children().iter().any(|child| match child.tag_name() {
        Some("th" | "thead") => true,
        Some("table") | None => false,
        Some(_) => has_headers(&child),
    })
}
