//! A question as a shell shows it.

use reyn_protocol::{Ask, ChangeOwner, Choice, Question};

/// The question whole, and the command that answers it.
pub fn describe(question @ Question { id, origin, ask, .. }: &Question) -> String {
    let similar;
    let mut parts = vec![&**ask.body()];
    if let Ask::Approval(approval) = ask {
        parts.extend(approval.diff.as_deref().into_iter().chain(approval.warning.as_deref()));
        similar = approval.about_similar();
        parts.extend(similar.as_deref());
    }
    // The bar keeps a model's text from passing for a line of reyn's own.
    let body: Vec<_> = parts.into_iter().flat_map(str::lines).collect();
    let choices: Vec<_> = ask.choices().iter().map(|choice| choice.name()).collect();
    let choices =
        if ask.choices() == [Choice::Text] { "TEXT".to_owned() } else { choices.join("|") };
    let (origin, title, body) = (origin.label(), ask.title(), body.join("\n  │ "));
    let diff =
        question.changes().map_or(String::new(), |ChangeOwner { id, steps, items, .. }| {
            let items = items.into_iter().flat_map(|item| ["--item".to_owned(), item]);
            format!("\n  reyn diff {}", shell_words::join(id.into_iter().chain(steps).chain(items)))
        });
    format!("{id}  [{origin}] {title}\n  │ {body}{diff}\n  reyn inbox answer {id} {choices}")
}
