//! `reyn inbox`: the questions that wait for the operator.

use super::question::describe;
use clap::Subcommand;
use serde::Serialize;

use super::global::Global;
use super::stored::Stored;
use super::{Failure, Output, work};
use reyn_host::config::Config;
use reyn_protocol::{Ask, Choice, Command, Question, QuestionId, Subject};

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
