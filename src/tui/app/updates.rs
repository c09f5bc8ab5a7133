//! What news from the engine does to the screen.

use std::sync::Arc;

use super::{App, TerminalEffect};
use crate::overlay::Topic;
use reyn_core::link::ToClient;
use reyn_core::state::{Turn, TurnState};
use reyn_protocol::{ChatEntry, Event, EventKind, Job, Live, Purpose, Role, RoutingMode, Seq};

impl App {
    pub fn on_update(&mut self, update: ToClient) {
        match update {
            ToClient::State(snapshot) => self.on_state((*snapshot).into()),
            ToClient::Event(event) => self.on_event(&event),
            ToClient::Plan(plan) => self.scene.state.insert_plan(*plan),
            ToClient::Live(job, live) => self.on_live(job, live),
            ToClient::Preparing(live) => self.download = self.download.take().and(Some(live)),
            ToClient::Receipt(number, receipt) => self.on_receipt(number, receipt),
            ToClient::Bye(farewell) => self.on_farewell(farewell),
            ToClient::Welcome | ToClient::Pong | ToClient::Settled(_) => {}
        }
    }

    fn on_live(&mut self, job: Job, live: Live) {
        let state = &self.scene.state;
        if state.tape(&job).is_none() {
            return;
        }
        if let Job::Turn { turn } = &job
            && self.scene.turns().any(|shown| shown.id == *turn)
        {
            self.chat.transcript.stream(&live);
        }
        self.scene.streams.entry(job).or_default().add(live);
    }

    fn on_event(&mut self, event: &Arc<Event>) {
        self.announce(event);
        self.follow_changes(event);
        self.point_to_other_conversation(event);
        let replying = self.replying_turn().map(|turn| turn.id);
        let is_replying = replying.is_some() && replying == event.subject.turn;
        if is_replying && matches!(event.kind, EventKind::TurnStopped { .. }) {
            self.keep_stopped_reply(event);
        }
        let has_to_queue =
            matches!(event.kind, EventKind::UserMessageReceived { .. }) && replying.is_some();
        let turn = event.subject.turn.and_then(|id| self.scene.state.turns.get(&id));
        let is_command = turn.is_some_and(|turn| turn.mode == RoutingMode::Command);
        let shown = self.scene.conversation_id();
        self.scene.state.apply(event);
        self.events.add(event);
        let is_beside_call = matches!(
            event.kind,
            EventKind::LlmCalled { purpose: Purpose::Remember, .. }
                | EventKind::UserMessageJoined { .. }
                | EventKind::PromptOpened(_)
                | EventKind::ModelTold(_)
                | EventKind::RoutingDecided(_)
                | EventKind::MemoryChanged { .. }
                | EventKind::Notice { .. }
        );
        let ends_stream = !is_beside_call && !matches!(event.kind, EventKind::ToolStarted { .. });
        if let Some(job) = event.subject.job().filter(|_| ends_stream) {
            self.scene.streams.remove(&job);
        }
        if is_replying && !is_beside_call {
            match &event.kind {
                EventKind::LlmCalled { reply, .. } if reply.tool_calls.is_empty() => {
                    self.chat.transcript.end_reasoning();
                }
                EventKind::AgentMessage { .. } => {}
                _ => self.chat.transcript.end_stream(),
            }
        }
        if let Some(turn) = event.subject.turn {
            self.chat.transcript.release(turn);
        }
        if event.kind == EventKind::ConversationRemoved {
            self.scene.pinned.take_if(|id| event.subject.conversation_id.as_ref() == Some(id));
        }
        if self.scene.conversation_id() == shown {
            let entries = event.chat_entries().into_iter().map(|(_, entry)| entry);
            for entry in entries.filter(|entry| entry.conversation_id.as_ref() == Some(&shown)) {
                match &event.kind {
                    _ if has_to_queue => self.chat.transcript.hold(entry),
                    EventKind::ToolStarted { .. } if is_command => {}
                    EventKind::ToolCompleted { result, shown, .. } if is_command => {
                        let text = shown.as_ref().unwrap_or(&result.output).trim_end().into();
                        self.chat.transcript.push_unfolded(ChatEntry { text, ..entry });
                    }
                    _ => self.chat.transcript.push(entry, is_replying),
                }
            }
        } else {
            self.show_conversation();
        }
        self.let_go(event);
        self.update_overlay(event);
    }

    fn replying_turn(&self) -> Option<&Turn> {
        self.scene.turns().find(|turn| turn.phase == TurnState::Running)
    }

    /// What has streamed of the reply that is being written.
    fn reply_so_far(&self) -> Option<String> {
        let turn = self.replying_turn()?;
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
            EventKind::QuestionAsked { .. } => "needs you",
            EventKind::PlanCompleted { .. } if is_top => "completed",
            EventKind::PlanFailed { .. } if is_top => "failed",
            _ => return,
        };
        self.notify(format!("{} {news}", subject.label()));
    }

    /// Of several at once, only the first rings.
    pub(super) fn notify(&mut self, message: String) {
        if self.options.notify
            && !self.effects.iter().any(|effect| matches!(effect, TerminalEffect::Notify(_)))
        {
            self.effects.push(TerminalEffect::Notify(message));
        }
    }

    /// Frees what is no longer shown, so that a console can stay open for weeks.
    fn let_go(&mut self, event: &Event) {
        let state = &mut self.scene.state;
        match (&event.kind, &event.subject.plan_id) {
            (EventKind::PlanAborted { .. } | EventKind::PlanPruned, Some(plan)) => {
                self.plans.forget(plan);
            }
            (EventKind::PlanCompleted { .. }, _) => {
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
            (
                EventKind::PlanStepsCleared { .. }
                | EventKind::PlanRevised { .. }
                | EventKind::PlanInterrupted,
                _,
            ) => {}
            _ => return,
        }
        self.scene.streams.retain(|job, _| state.tape(job).is_some());
    }

    fn update_overlay(&mut self, event: &Event) {
        self.close_overlay_of_what_is_gone();
        let Some(overlay) = &mut self.overlay else { return };
        match &overlay.topic {
            Topic::Inspector { target, .. } | Topic::Preview(target, _) => {
                // The record of a step with many items is not written anew for each call of each.
                let matters = event.subject.item.is_none() || event.subject.item == target.item;
                overlay.is_stale |= matters && event.subject.plan_id.as_ref() == Some(&target.plan);
            }
            Topic::Question(_) => overlay.is_stale = true,
            _ => {}
        }
    }

    pub(super) fn close_overlay_of_what_is_gone(&mut self) {
        let state = &self.scene.state;
        self.overlay.take_if(|overlay| match &overlay.topic {
            Topic::Question(id) => !state.questions.iter().any(|question| question.id == *id),
            Topic::Inspector { target, .. } | Topic::Preview(target, _) => !target.exists(state),
            _ => false,
        });
    }
}
