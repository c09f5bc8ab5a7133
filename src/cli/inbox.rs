//! `reyn inbox`: the questions that wait for the operator.

use clap::Subcommand;
use serde::Serialize;

use super::args::Global;
use super::stored::Stored;
use super::{Failure, Output, work};
use crate::config::Config;
use crate::protocol::{Ask, Choice, Command, Question, QuestionId, Subject, Whose};

#[derive(Debug, Default, Subcommand)]
pub enum Action {
    /// List what waits, with its choices
    #[default]
    List,
    /// Answer a question, and go on with its plan
    Answer {
        /// The question's id, or a unique prefix
        id: String,
        /// allow, always, similar, plan or deny; rerun, done or discard; or text. Words after a choice go to the model
        #[arg(required = true)]
        choice: Vec<String>,
    },
}

#[derive(Serialize)]
struct Item<'a> {
    id: &'a QuestionId,
    #[serde(flatten)]
    origin: &'a Subject,
    title: String,
    #[serde(flatten)]
    ask: &'a Ask,
    choices: &'static [Choice],
}

impl Action {
    pub async fn run(self, config: Config, global: &Global) -> Result<(), Failure> {
        if let Self::Answer { id, choice } = self {
            let command = Command::Answer { question: id, answer: choice.join(" ") };
            return work::carry_out(config, command, global).await;
        }
        let output = global.output();
        let questions = Stored::open(&config.project)?.loaded.state.questions;
        if questions.is_empty() {
            Output::note("nothing waits for you");
        }
        for question in &questions {
            let Question { id, origin, ask, .. } = question;
            let item = Item { id, origin, title: ask.title(), ask, choices: ask.choices() };
            output.item(&item, &describe(question))?;
        }
        Ok(())
    }
}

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
    let diff = question.changes().map_or(String::new(), |Whose { id, steps, items }| {
        let items = items.into_iter().flat_map(|item| ["--item".to_owned(), item]);
        format!("\n  reyn diff {}", shell_words::join(id.into_iter().chain(steps).chain(items)))
    });
    format!("{id}  [{origin}] {title}\n  │ {body}{diff}\n  reyn inbox answer {id} {choices}")
}
