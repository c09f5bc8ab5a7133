//! Shows a command's work as it happens: answers on standard output, the rest on standard error.

use std::fmt::Write;
use std::io;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use tokio::sync::mpsc;

use super::question::describe;
use super::{Failure, Output};
use crate::client::follow::{Followed, WorkAtRest};
use reyn_core::link::WaitingWork;
use reyn_host::threads;
use reyn_protocol::{Event, Language, Live, Role, text};

/// Prints on a thread of its own, so that a pipe that nobody reads holds up neither work nor signals.
pub async fn shown(
    output: Output,
    language: Language,
    follow: impl AsyncFnOnce(mpsc::UnboundedSender<Followed>) -> Result<WorkAtRest, Failure>,
) -> Result<(), Failure> {
    let (shown, followed) = mpsc::unbounded_channel();
    let printer = threads::start(move || print(followed, output, language));
    let rest = follow(shown).await;
    let printed = printer.await.map_err(io::Error::from);
    conclude(rest?).and(Ok(printed??))
}

fn print(
    mut followed: mpsc::UnboundedReceiver<Followed>,
    output: Output,
    language: Language,
) -> io::Result<()> {
    let mut setup = Setup::default();
    // The work is recorded whether or not it can be printed, so it goes on to its end.
    let mut printed = Ok(());
    while let Some(next) = followed.blocking_recv() {
        match next {
            Followed::Event { event, is_answer } => {
                setup.bar = None;
                printed = printed.and(show(&event, is_answer, output, language));
            }
            Followed::Delay(Live::Retry { reason, at }) => {
                let wait = at.duration_since(Timestamp::now()).as_millis().max(0) as u64;
                Output::note(&match wait {
                    0 => format!("{reason}; trying again"),
                    _ => format!("{reason}; trying again in {}", text::duration(wait)),
                });
            }
            Followed::Delay(Live::Setup { stage, done, total }) => setup.show(stage, done, total),
            Followed::Note(note) if !note.is_empty() => Output::note(&note),
            Followed::Delay(_) | Followed::Note(_) => {}
        }
    }
    printed
}

fn show(event: &Event, is_answer: bool, output: Output, language: Language) -> io::Result<()> {
    if output.json && event.is_scaffolding() {
        Output::json_line(&event.abridged())?;
    } else if output.json {
        Output::json_line(event)?;
    }
    for (agent, entry) in event.chat_entries() {
        match entry.role {
            Role::Error => Output::note(&format!("error: {}", entry.worded(language))),
            _ if output.json => {}
            Role::Agent if is_answer => Output::answer(&entry.text)?,
            Role::Agent => Output::note(&format!("{agent}: {}", text::one_line(&entry.text, 200))),
            Role::Decision => Output::note(&format!("↳ {}", entry.text)),
            Role::Status => Output::note(&entry.worded(language)),
            Role::Tool => Output::note(&format!("  {}", text::one_line(&entry.text, 100))),
            Role::User | Role::Reasoning => {}
        }
    }
    Ok(())
}

fn conclude(WorkAtRest { has_failed, waiting, .. }: WorkAtRest) -> Result<(), Failure> {
    let WaitingWork { questions, paused, is_interrupted } = waiting;
    if is_interrupted {
        return Err(Failure::Failed(
            "the reyn that ran this work has ended. All recorded work is kept; go on with `reyn plan resume`".into(),
        ));
    }
    if questions.is_empty() && paused.is_empty() {
        return if has_failed { Err(Failure::Failed(String::new())) } else { Ok(()) };
    }
    let mut message = "waiting for you".to_owned();
    for question in &questions {
        let _ = write!(message, "\n{}", describe(question));
    }
    for plan in paused {
        let _ = write!(message, "\nplan {plan} is paused; go on with `reyn plan resume {plan}`");
    }
    Err(Failure::Waiting(message))
}

/// The built-in model's download and conversion: a line for each stage, and in a terminal a bar.
#[derive(Default)]
struct Setup {
    stage: String,
    bar: Option<ProgressBar>,
}

impl Setup {
    fn show(&mut self, stage: String, done: u64, total: u64) {
        if stage != self.stage {
            self.bar = None;
            Output::note(&stage);
            self.stage = stage;
        }
        if total > 0 {
            let new = || {
                let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {eta:>4}");
                let style = style.expect("the template is valid");
                ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear)
            };
            self.bar.get_or_insert_with(new).set_position(done);
        }
    }
}
