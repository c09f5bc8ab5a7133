//! Carries out what the operator asks for.

use crate::deed::OperatorAction;

use super::{App, TerminalEffect};
use crate::input::{KeyAction, KeyContext};
use crate::overlay::{Topic, dialogs, inbox, inspector, rerun};
use crate::target::Target;
use reyn_core::plan::{Plan, PlanOutcome, UnitPlace};
use reyn_core::state::PlanStatus;
use reyn_protocol::text::count;
use reyn_protocol::{Command, Event, Refusal, RerunScope, Text};

impl App {
    pub(super) fn carry_out(&mut self, deed: OperatorAction) {
        match deed {
            OperatorAction::Nothing | OperatorAction::Trust => {}
            OperatorAction::Quit => self.effects.push(TerminalEffect::Quit),
            OperatorAction::StopAndQuit => self.stop_and_quit(),
            OperatorAction::Request(command) => self.request(command),
            OperatorAction::Submit(command) => self.submit(command, |app, receipt| {
                match (app.overlay.as_mut().filter(|overlay| overlay.is_submitted), receipt) {
                    (Some(form), Err(refusal)) => form.refuse(refusal.message),
                    (Some(_), Ok(_)) => app.overlay = None,
                    (None, receipt) => drop(app.or_complain(receipt)),
                }
            }),
            OperatorAction::On(action, target) => self.act_on(action, target),
            OperatorAction::Preview(target, scope) => {
                let plan = self.scene.state.plans.get(&target.plan);
                self.overlay = plan.map(|plan| rerun::preview(plan, target, scope));
            }
            OperatorAction::PreviewUndo(whose, then) => self.preview_undo(whose, then),
            OperatorAction::DiffToUndo(whose, back) => self.show_diff_before(whose, Some(*back)),
            OperatorAction::LeaveOut(preview, then) => {
                self.choose_file_to_keep(&preview, then.as_ref());
            }
            OperatorAction::ShowUndo { preview, then, toggled } => {
                self.show_undo(&preview, then, toggled);
            }
            OperatorAction::Question(id) => {
                self.overlay = inbox::question(&self.scene.state, &id, None);
                self.add_changes_to_question(id);
            }
            OperatorAction::Explain(id, choice) => {
                self.overlay = inbox::question(&self.scene.state, &id, Some(choice));
            }
            OperatorAction::Jump(event) => self.jump(&event),
            OperatorAction::Resume(id) => self.resume_conversation(&id),
            OperatorAction::Copy(text) => {
                self.say(format!("Copied {} characters", count(text.chars().count() as u64)));
                self.effects.push(TerminalEffect::Copy(text.to_string()));
            }
            OperatorAction::Editor(text) => self.effects.push(TerminalEffect::Editor(text)),
            OperatorAction::ChooseModel(name) => self.choose_model(&name, true),
            OperatorAction::ListLocalModels => self.list_models(true),
            OperatorAction::Download(command) => {
                self.start_download();
                self.request(command);
            }
            OperatorAction::Unsent(command) => self.take_back(&command),
        }
    }

    pub(super) fn act_on(&mut self, action: KeyAction, target: Target) {
        let Some(plan) = self.scene.state.plans.get(&target.plan) else { return };
        let id = target.plan.to_string();
        match (action, target.place(plan)) {
            (_, None) if target.step.is_some() => self.say("That is no longer in the plan"),
            (KeyAction::Inspect, _) => self.inspect(target),
            (KeyAction::Rerun, _) => {
                let scope = if target.item.is_some() { RerunScope::Only } else { RerunScope::From };
                self.carry_out(OperatorAction::Preview(target, scope));
            }
            (KeyAction::Diff, _) => self.show_diff(target.whose()),
            (KeyAction::Undo, _) => self.preview_undo(target.whose(), None),
            (KeyAction::Tell, step) => self.overlay = Some(rerun::tell(plan, step)),
            (KeyAction::Edit, Some(step)) => self.overlay = Some(rerun::edit(plan, step.step)),
            (KeyAction::ReplaceOutput, Some(step)) => {
                self.overlay = Some(rerun::output(plan, step));
            }
            (KeyAction::Edit | KeyAction::ReplaceOutput, None) => self.say("Select a step first"),
            (KeyAction::Pause, _) => match self.scene.state.status(plan) {
                PlanStatus::Running | PlanStatus::Waiting => {
                    self.request(Command::Pause { plan: id });
                }
                _ => self.request(Command::Resume { plan: id }),
            },
            (KeyAction::Discard, step) => self.overlay = Some(dialogs::discard(plan, step)),
            (KeyAction::DiscardPlan, _) => self.overlay = Some(dialogs::discard(plan, None)),
            (KeyAction::Copy, step) => match result(plan, step) {
                Some(text) => self.carry_out(OperatorAction::Copy(text)),
                None => self.say("There is no result yet"),
            },
            _ => {}
        }
    }

    fn inspect(&mut self, target: Target) {
        let Some(plan) = self.scene.state.plans.get(&target.plan) else { return };
        self.overlay = Some(inspector::open(plan, target.clone(), &self.scene));
        let Some(step) = target.step.as_ref().map(ToString::to_string) else { return };
        let (id, item) = (target.plan.to_string(), target.items().pop());
        self.submit(Command::ShowPrompt { plan: id, step, item }, move |app, receipt| {
            let found = receipt.map_or_else(|refusal| refusal.message, |receipt| receipt.note);
            if let Some(overlay) = &mut app.overlay
                && let Topic::Inspector { target: shown, prompt } = &mut overlay.topic
                && *shown == target
            {
                (*prompt, overlay.is_stale) = (found.into(), true);
            }
        });
    }

    /// Opens the selected step's question if it has one, and else the oldest.
    pub(super) fn open_inbox(&mut self) {
        let state = &self.scene.state;
        let target = self.plans.selected(state).filter(|_| self.focus == KeyContext::Plans);
        let own = target.and_then(|target| inbox::asked_by(state, &target));
        match own.or_else(|| Some(state.questions.first()?.id.clone())) {
            Some(id) => self.carry_out(OperatorAction::Question(id)),
            None => self.say("Nothing waits for you"),
        }
    }

    /// Calls `then` with a plan that is in the state, which may take a read from disk.
    pub(super) fn with_plan(
        &mut self,
        prefix: &str,
        (step, items): (Option<&str>, Vec<String>),
        then: impl FnOnce(&mut Self, Target) + Send + 'static,
    ) {
        let (prefix, step) = (prefix.to_owned(), step.map(str::to_owned));
        let found = move |app: &mut Self, plan: Result<Plan, Refusal>| {
            let Some(plan) = app.or_complain(plan) else { return };
            let Some(places) = app.or_complain(plan.find_places(step.as_deref(), &items)) else {
                return;
            };
            let target = Target::of(&plan, places.first().copied());
            app.scene.state.plans.entry(target.plan.clone()).or_insert(plan);
            app.plans.select(target.clone());
            app.link_panes();
            then(app, target);
        };
        match self.scene.state.plans.get(prefix.as_str()).cloned() {
            Some(plan) => found(self, Ok(plan)),
            None => self.read(move |host| host.plan(&prefix), found),
        }
    }

    fn jump(&mut self, event: &Event) {
        let subject = &event.subject;
        if let Some(plan) = &subject.plan_id {
            let step = subject.step_id.as_ref().map(AsRef::as_ref);
            return self.with_plan(
                plan.as_ref(),
                (step, subject.item.iter().map(|item| item.json().to_owned()).collect()),
                |app, _| app.set_focus(KeyContext::Plans),
            );
        }
        if subject.agent != self.scene.agent {
            return self
                .say(format!("That is in another chat; see it with /attach {}", subject.agent));
        }
        let shown = self.scene.conversation_id();
        if let Some(id) = subject.conversation_id.as_ref().filter(|id| **id != shown) {
            return self.say(format!("That is in another conversation; see it with /resume {id}"));
        }
        self.set_focus(KeyContext::Chat);
        self.chat.show(subject.turn.unwrap_or(event.seq));
    }

    pub(super) fn pick_copy(&mut self) {
        match dialogs::copy(self.chat.transcript.entries()) {
            Some(menu) => self.overlay = Some(menu),
            None => self.say("There is nothing to copy yet"),
        }
    }

    pub(super) fn quit(&mut self) {
        let (plans, turns) = self.work_in_progress();
        if plans + turns == 0 {
            self.effects.push(TerminalEffect::Quit);
        } else {
            self.overlay = Some(dialogs::quit(plans));
        }
    }
}

fn result(plan: &Plan, step: Option<UnitPlace>) -> Option<Text> {
    match step {
        Some(step) => plan.unit(step).output().cloned(),
        None => (plan.progress().outcome == Some(PlanOutcome::Completed)).then(|| plan.answer()),
    }
}
