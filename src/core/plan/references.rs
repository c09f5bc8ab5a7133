//! The `{{ steps.ID… }}` in a description that is no template. Its other braces are text, as they may
//! be meant for another tool.

use std::ops::Range;

use super::expression::{Expression, ExpressionScope};
use reyn_protocol::limits::{MESSAGE_BYTES, MIB};
use reyn_protocol::{StepId, Text};

/// Stands for the `{{` of a reference that is to stay text.
const LITERAL_OPENING: &str = r#"{{ "{{" }}"#;

/// An expression between `{{ }}` that reads `steps`.
pub struct Reference<'a> {
    span: Range<usize>,
    pub expression: Expression<'a>,
}

impl Reference<'_> {
    /// Also if it spells an id with a hyphen after a dot, which is a mistake.
    pub fn names(&self, id: &StepId) -> bool {
        let id: &str = id.as_ref();
        let read = self.expression.names.iter().filter_map(|name| name.strip_prefix("steps."));
        read.filter_map(|path| path.split('.').next())
            .any(|own| own == id || id.strip_prefix(own).is_some_and(|rest| self.continues(rest)))
    }

    /// Whether `rest`, the end of an id from a hyphen on, was read as a subtraction.
    fn continues(&self, rest: &str) -> bool {
        let last = rest.rsplit('-').next().unwrap_or_default();
        rest.starts_with('-') && self.expression.reads(last)
    }
}

pub fn all(text: &str) -> Vec<Reference<'_>> {
    let mut found = Vec::new();
    let mut from = 0;
    while let Some(start) = text[from..].find("{{").map(|at| from + at) {
        from = start + 1;
        let Some((expression, length)) = leading(&text[start + 2..]) else { continue };
        // `${{ steps.build.outputs.name }}` is how a GitHub workflow names its own steps.
        let is_of_workflow = |name: &String| {
            matches!(name.split('.').nth(2), Some("outputs" | "outcome" | "conclusion"))
        };
        if !(text[..start].ends_with('$') && expression.names.iter().any(is_of_workflow)) {
            from = start + 2 + length;
            found.push(Reference { span: start..from, expression });
        }
    }
    found
}

/// The expression that follows a `{{`, if it reads `steps`, and its length with the `}}`.
fn leading(after: &str) -> Option<(Expression<'_>, usize)> {
    let before_next = after.split("{{").next()?;
    let (source, _) = before_next.split_once("}}")?;
    if !source.contains("steps") {
        return None;
    }
    let expression = Expression::parse(source).ok()?;
    expression.reads("steps").then_some((expression, source.len() + 2))
}

/// Fills in the references to the dependencies in `scope`.
pub fn fill(text: &str, scope: ExpressionScope) -> Result<Text, String> {
    let mut filled = String::new();
    let mut from = 0;
    for reference in all(text) {
        if scope.inputs.iter().any(|input| reference.names(&input.id)) {
            filled += &respell(&text[from..reference.span.start], LITERAL_OPENING, "{{");
            filled += &reference.expression.text(scope)?;
            from = reference.span.end;
            if filled.len() > MESSAGE_BYTES {
                return Err(format!("the text is over the limit of {} MiB", MESSAGE_BYTES / MIB));
            }
        }
    }
    filled += &respell(&text[from..], LITERAL_OPENING, "{{");
    Ok(filled.into())
}

/// `text`, written so that it fills in as itself.
pub fn escape(text: &str) -> String {
    respell(text, "{{", LITERAL_OPENING)
}

/// Puts `new` for each `opening` that the rest of a reference follows.
fn respell(text: &str, opening: &str, new: &str) -> String {
    let mut respelled = String::new();
    let mut from = 0;
    // From the end, so that of `{{{` the inner two are found.
    let starts: Vec<_> = text.rmatch_indices(opening).map(|(at, _)| at).collect();
    for start in starts.into_iter().rev() {
        let end = start + opening.len();
        if leading(&text[end..]).is_some() {
            respelled.extend([&text[from..start], new]);
            from = end;
        }
    }
    respelled + &text[from..]
}
