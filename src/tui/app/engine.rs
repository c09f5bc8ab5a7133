//! Commands to the engine, and what the console does as engines come and go.

use std::collections::HashMap;

use tokio::sync::mpsc;

use super::{App, TerminalEffect};
use crate::panes::EventsPane;
use reyn_core::link::{Farewell, Receipt, ToEngine};
use reyn_core::state::{PlanStatus, State, TurnState};
use reyn_protocol::{Command, Refusal, Role};

type Then = Box<dyn FnOnce(&mut App, Result<Receipt, Refusal>)>;

pub struct EngineClient {
    commands: mpsc::UnboundedSender<ToEngine>,
    sent: u64,
    /// What to do with the receipt of each command.
    pending: HashMap<u64, Then>,
    /// Why there is no engine, until the next is attached.
    pub absence: Option<Farewell>,
    /// The console closes once the engine has stopped.
    is_stopping: bool,
}

impl EngineClient {
    pub fn new(commands: mpsc::UnboundedSender<ToEngine>) -> Self {
        Self { commands, sent: 0, pending: HashMap::new(), absence: None, is_stopping: false }
    }

    /// For the header.
    pub fn trouble(&self) -> Option<&'static str> {
        match self.absence.as_ref()? {
            Farewell::Left => None,
            Farewell::Lost => Some("starting an engine"),
            Farewell::Stopped => Some("engine stopped"),
            Farewell::Halted(_) => Some("stopped: cannot write"),
            Farewell::Refused(_) => Some("no engine"),
        }
    }
}

impl App {
    pub(super) fn submit(
        &mut self,
        command: Command,
        then: impl FnOnce(&mut Self, Result<Receipt, Refusal>) + 'static,
    ) {
        let engine = &mut self.engine;
        engine.sent += 1;
        engine.pending.insert(engine.sent, Box::new(then));
        let _ = engine.commands.send(ToEngine::Do(engine.sent, command));
    }

    pub(super) fn request(&mut self, command: Command) {
        if self.asks_to_download(&command) {
            return;
        }
        let unsent = command.clone();
        self.submit(command, move |app, receipt| match app.or_complain(receipt) {
            Some(Receipt { failure: Some(failure), .. }) => {
                app.or_complain::<()>(Err(failure));
            }
            Some(receipt) if receipt.note.is_empty() => {}
            Some(receipt) => app.note(Role::Status, receipt.note),
            None => app.take_back(&unsent),
        });
    }

    /// Returns a message that was not sent to the composer. `Up` recalls it in any case.
    pub(super) fn take_back(&mut self, unsent: &Command) {
        if matches!(unsent, Command::Send { .. }) {
            self.chat.composer.restore();
        }
    }

    pub(super) fn on_receipt(&mut self, number: u64, receipt: Result<Receipt, Refusal>) {
        if let Some(then) = self.engine.pending.remove(&number) {
            then(self, receipt);
        }
    }

    pub fn awaits_receipt(&self) -> bool {
        !self.engine.pending.is_empty()
    }

    /// Gives whether there is unfinished work.
    pub(super) fn recover(&mut self, command: Command) -> bool {
        let state = &self.scene.state;
        let has_work = !state.unfinished.is_empty() || !state.turns.is_empty();
        if has_work {
            self.request(command);
        }
        has_work
    }

    /// The plans and turns that an engine is working on.
    pub fn work_in_progress(&self) -> (usize, usize) {
        let state = &self.scene.state;
        let plans = state.plans.values().filter(|plan| state.status(plan) == PlanStatus::Running);
        let turns = state.turns.values().filter(|turn| turn.phase == TurnState::Running);
        (plans.count(), turns.count())
    }

    pub(super) fn stop_engine(&mut self) {
        if self.engine.absence.is_some() {
            return self.note(Role::Status, "No engine runs this project.");
        }
        let _ = self.engine.commands.send(ToEngine::Stop);
    }

    pub(super) fn stop_and_quit(&mut self) {
        self.engine.is_stopping = true;
        let _ = self.engine.commands.send(ToEngine::Stop);
        self.say("Stopping the work…");
    }

    pub(super) fn on_farewell(&mut self, farewell: Farewell) {
        self.scene.state.interrupt();
        self.scene.streams.clear();
        match &farewell {
            _ if self.engine.is_stopping => self.effects.push(TerminalEffect::Quit),
            Farewell::Left | Farewell::Lost => {}
            Farewell::Stopped => self.note(
                Role::Status,
                "The engine was stopped, and its plans are interrupted. Your next command starts another.",
            ),
            Farewell::Halted(reason) | Farewell::Refused(reason) => {
                self.note(Role::Error, reason.as_str());
                self.notify(reason.clone());
            }
        }
        self.engine.absence = Some(farewell);
    }

    /// The console is attached again, to another engine or after falling behind. The draft stays.
    pub(super) fn on_state(&mut self, state: State) {
        let has_missed_events = state.seq != self.scene.state.seq;
        self.scene.state = state;
        self.scene.streams.clear();
        if has_missed_events {
            self.show_conversation();
            self.events = EventsPane::default();
        }
        self.read_recent_plans();
        self.count_changes();
        self.close_overlay_of_what_is_gone();
        let absence = self.engine.absence.take();
        if absence == Some(Farewell::Lost) {
            self.note(
                Role::Error,
                "The engine died, so another was started. Recorded work is kept.",
            );
        }
        if matches!(absence, Some(Farewell::Lost | Farewell::Left)) {
            self.recover(Command::CarryOn);
        }
    }
}
