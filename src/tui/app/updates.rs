//! What news from the engine does to the screen.

use std::sync::Arc;

use super::{App, Effect};
use crate::protocol::{ChatEntry, Event, Job, Kind, Live, Role, Seq};
use crate::state::{Phase, Turn, Update};
use crate::tui::overlay::Topic;

impl App {
    pub fn on_update(&mut self, update: Update) {
        match update {
            Update::Event(event) => self.on_event(&event),
            Update::Plan(plan) => self.scene.state.insert_plan(*plan),
            Update::Live(job, live) => self.on_live(job, live),
            Update::Halted(reason) => {
                self.scene.state.interrupt();
                self.scene.streams.clear();
                self.note(Role::Error, reason.as_str());
                self.notify(reason.clone());
                self.halted = Some(reason);
            }
        }
    }

    fn on_live(&mut self, job: Job, live: Live) {
        let state = &self.scene.state;
        if state.tape(&job).is_none() {
            return;
        }
        // Until there is a decision, a turn streams the router's JSON.
        if let Job::Turn { turn } = &job
            && state
                .turns
                .get(turn)
                .is_some_and(|t| t.agent == self.scene.agent && t.decision.is_some())
        {
            self.chat.transcript.stream(&live);
        }
        self.scene.streams.entry(job).or_default().add(live);
    }

    fn on_event(&mut self, event: &Arc<Event>) {
        self.announce(event);
        let replying = self.replying_turn().map(|turn| turn.id);
        let is_replying = replying.is_some() && replying == event.subject.turn;
        if is_replying && matches!(event.kind, Kind::TurnStopped { .. }) {
            self.keep_stopped_reply(event);
        }
        let has_to_queue =
            matches!(event.kind, Kind::UserMessageReceived { .. }) && replying.is_some();
        self.scene.state.apply(event);
        self.events.add(event);
        if let Some(job) =
            event.subject.job().filter(|_| !matches!(event.kind, Kind::ToolStarted { .. }))
        {
            self.scene.streams.remove(&job);
        }
        if is_replying {
            match &event.kind {
                Kind::LlmCalled { reply, .. } if reply.tool_calls.is_empty() => {
                    self.chat.transcript.end_reasoning();
                }
                Kind::AgentMessage { .. } => {}
                _ => self.chat.transcript.end_stream(),
            }
        }
        if let Some(turn) = event.subject.turn {
            self.chat.transcript.release(turn);
        }
        let mut entries = event.chat_entries();
        entries.retain(|(to, _)| **to == self.scene.agent);
        for (_, entry) in entries {
            match event.kind {
                Kind::HistoryCleared => self.restart_chat(None),
                _ if has_to_queue => self.chat.transcript.hold(entry),
                _ => self.chat.transcript.push(entry, is_replying),
            }
        }
        self.let_go(event);
        self.update_overlay(event);
    }

    fn replying_turn(&self) -> Option<&Turn> {
        let mut turns = self.scene.state.turns.values();
        turns.find(|turn| turn.agent == self.scene.agent && turn.phase == Phase::Running)
    }

    /// What has streamed of the reply that is being written.
    fn reply_so_far(&self) -> Option<String> {
        let turn = self.replying_turn().filter(|turn| turn.decision.is_some())?;
        let text = &self.scene.streams.get(&turn.job())?.text;
        (!text.is_empty()).then(|| text.clone())
    }

    /// Empties the transcript, except for a reply that is still being written.
    pub(super) fn restart_chat(&mut self, unread_before: Option<Seq>) {
        self.chat.restart(unread_before);
        if let Some(text) = self.reply_so_far() {
            self.chat.transcript.stream(&Live::Text(text));
        }
    }

    /// It stays on screen, and is in no history: a model would take it for a whole answer.
    fn keep_stopped_reply(&mut self, event: &Event) {
        if let Some(text) = self.reply_so_far() {
            let (seq, ts, text) = (event.seq, event.ts, text.into());
            let entry = ChatEntry::new(seq, ts, Role::Agent, text);
            self.chat.transcript.push_note(entry);
        }
    }

    fn announce(&mut self, event: &Event) {
        let subject = &event.subject;
        let header = subject.plan_id.as_ref().and_then(|id| self.scene.state.unfinished.get(id));
        let is_top = header.is_some_and(|header| !header.awaited);
        let news = match &event.kind {
            Kind::QuestionAsked { .. } => "needs you",
            Kind::PlanCompleted { .. } if is_top => "completed",
            Kind::PlanFailed { .. } if is_top => "failed",
            _ => return,
        };
        self.notify(format!("{} {news}", subject.label()));
    }

    /// Of several at once, only the first rings.
    fn notify(&mut self, message: String) {
        if self.options.notify
            && !self.effects.iter().any(|effect| matches!(effect, Effect::Notify(_)))
        {
            self.effects.push(Effect::Notify(message));
        }
    }

    /// Frees what is no longer shown, so that a console can stay open for weeks.
    fn let_go(&mut self, event: &Event) {
        let state = &mut self.scene.state;
        match (&event.kind, &event.subject.plan_id) {
            (Kind::PlanAborted { .. } | Kind::PlanPruned, Some(plan)) => self.plans.forget(plan),
            (Kind::PlanCompleted { .. }, _) => {
                let chosen = self.plans.chosen.as_ref().map(|chosen| chosen.plan.clone());
                let is_gone = |id: &_| {
                    !state.unfinished.contains_key(id)
                        && !state.recent.contains(id)
                        && chosen.as_ref() != Some(id)
                };
                for (id, _) in state.plans.extract_if(.., |id, _| is_gone(id)) {
                    self.plans.forget(&id);
                }
            }
            (Kind::PlanStepsCleared { .. } | Kind::PlanInterrupted, _) => {}
            _ => return,
        }
        self.scene.streams.retain(|job, _| state.tape(job).is_some());
    }

    fn update_overlay(&mut self, event: &Event) {
        let Some(overlay) = &mut self.overlay else { return };
        let state = &self.scene.state;
        match &overlay.topic {
            Topic::Question(id) if !state.questions.iter().any(|question| question.id == *id) => {
                self.overlay = None;
            }
            Topic::Inspector { target, .. } | Topic::Preview(target, _) => {
                if state.plans.contains_key(&target.plan) {
                    overlay.is_stale |= event.subject.plan_id.as_ref() == Some(&target.plan);
                } else {
                    self.overlay = None;
                }
            }
            _ => {}
        }
    }
}
