//! The commands that take changes to files back, and those that delete the record of them.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::{Admission, Admitted, marking, plain};
use crate::{Context, changes};
use reyn_coordinator::{
    ClientId, Coordinator, Input, Order, OrderAction, PlanControl, SurveyedPlan,
};
use reyn_core::link::ClientRole;
use reyn_core::plan::{Plan, StepState, UnitPlace};
use reyn_core::state::FoundPlan;
use reyn_host::threads::blocking;
use reyn_protocol::{ChangeOwner, Command, EventKind, Job, PlanId, Prune, Refusal, Rerun, Subject};
use reyn_workspace::{Author, ChangeHistory, Reversal, Review, UndoError, WorkSelection};

/// No client has this id, so an order of its gets no receipt.
const NOBODY: ClientId = ClientId::MAX;
/// How often, and how many times, to look whether a discarded step's command has ended.
const LOOKS: (Duration, usize) = (Duration::from_millis(10), 1000);

/// Why an undo, and any command that waited for it, did nothing.
pub enum UndoObstacle {
    Refused(Refusal),
    /// The command was sound, and the files stood in its way.
    Failed(String),
}

impl From<Refusal> for UndoObstacle {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<UndoError> for UndoObstacle {
    fn from(error: UndoError) -> Self {
        Self::Failed(match error {
            UndoError::Nothing(why) => why,
            error => format!("nothing was changed: {error}"),
        })
    }
}

type Met = Result<Order<Context>, UndoObstacle>;

impl Admission {
    /// As [`Self::admit`], for every command.
    pub async fn admit_or_undo(&self, command: Command) -> Met {
        if command.runs_work()
            || matches!(command, Command::Undo(..) | Command::Redo | Command::UndoBefore(..))
        {
            self.engine.marks_mended.get_or_init(|| self.mend_marks()).await;
        }
        match command {
            Command::Undo(whose, kept) => {
                let selection = self.select(whose, kept.clone()).await?;
                let undone = self.engine.workspace.undo(selection.clone(), kept).await?;
                self.mark_units(&undone, Some(&selection)).await;
                Ok(self.announcing(undone).await)
            }
            Command::Redo => {
                let redone = self.engine.workspace.redo().await?;
                self.mark_units(&redone, None).await;
                Ok(self.announcing(redone).await)
            }
            Command::UndoBefore(command, kept) => self.undo_before(*command, kept).await,
            command if let Some(whose) = command.discarded() => {
                let order = self.admit(command).await?;
                if self.engine.workspace.has_copies().await
                    && let Ok(selection) = self.select(whose, Vec::new()).await
                {
                    self.engine.workspace.disown_copies(selection).await;
                }
                Ok(order)
            }
            command => {
                self.refuse_result_without_its_changes(&command).await?;
                Ok(self.admit(command).await?)
            }
        }
    }

    /// A result given by hand completes a unit. Its changes would stay behind in its copy, and it
    /// would still show as done.
    async fn refuse_result_without_its_changes(&self, command: &Command) -> Result<(), Refusal> {
        let Command::Rerun { plan, steps, items, rerun: Rerun::Output(_) } = command else {
            return Ok(());
        };
        let plan = self.find(plan).await?.plan()?;
        for place in plan.find_places(steps.first().map(String::as_str), items)? {
            let unit = WorkSelection::of(&plan.job(place));
            if plan.unit(place).state != StepState::Completed
                && self.engine.workspace.has_drafts(unit).await
            {
                return Err(Refusal::wrong_state(format!(
                    "the changes of {} are in its own copy, and not in the project, so a result cannot \
                     complete it; `plan tell` or `plan resume` goes on from them, and `plan discard` gives them up",
                    plan.name(place)
                )));
            }
        }
        Ok(())
    }

    /// Each of the paths `kept` must name a change of it.
    async fn select(
        &self,
        whose: ChangeOwner,
        kept: Vec<String>,
    ) -> Result<WorkSelection, UndoObstacle> {
        let archive = self.own.archive.clone();
        blocking(move || {
            let history = ChangeHistory::read(archive.layout().project()).map_err(UndoError::Io)?;
            let nothing = || UndoError::Nothing("there are no changes to undo".into());
            let selection = changes::select(&archive, &history, &whose)?.ok_or_else(nothing)?;
            history.check_kept(&selection, &kept)?;
            Ok(selection)
        })
        .await
    }

    async fn mark_units(&self, reversal: &Reversal, selection: Option<&WorkSelection>) {
        for (plan, steps) in marking::units_of(reversal, selection) {
            self.mark(plan, PlanControl::MarkUndone { steps, is_redone: reversal.is_redone }).await;
        }
    }

    /// An owner may be killed between an undo and its marks, and 0.2.0 made none.
    async fn mend_marks(&self) {
        let project = self.engine.project.clone();
        let jobs =
            blocking(move || ChangeHistory::read(&project).unwrap_or_default().undone_jobs()).await;
        for id in jobs.keys().filter_map(Job::plan_id).collect::<BTreeSet<_>>() {
            let Ok(plan) = self.find(id.as_ref()).await.and_then(FoundPlan::plan) else { continue };
            for is_undone in [true, false] {
                let steps = marking::missing(&plan, &jobs, is_undone);
                if !steps.is_empty() {
                    self.mark(id.clone(), PlanControl::MarkUndone { steps, is_redone: !is_undone })
                        .await;
                }
            }
        }
    }

    /// It waits if the plan has to be read, so that the next order is recorded after this one.
    async fn mark(&self, plan: PlanId, marks: PlanControl) {
        self.engine.input(Input::Order(NOBODY, 0, Ok(plain(OrderAction::Control(plan, marks)))));
        while self.engine.peek(Coordinator::is_loading).await {
            tokio::time::sleep(LOOKS.0).await;
        }
    }

    /// The event goes to the chat of the work that was undone, if that is still there.
    async fn announcing(&self, undone: Reversal) -> Order<Context> {
        let Reversal { is_redone, summary, mut authors, .. } = undone;
        let (agent, theirs) =
            authors.pop().map(|it| (it.agent, it.conversation_id)).unwrap_or_default();
        let subject = self.engine.peek(move |own| {
            let theirs = theirs.filter(|id| own.state().conversations.contains_key(id));
            let conversation_id = theirs.or_else(|| Some(own.state().current_id(&agent)));
            Subject { conversation_id, ..Subject::agent(agent) }
        });
        let text = summary.into();
        let kind = if is_redone {
            EventKind::ChangesRedone { text }
        } else {
            EventKind::ChangesUndone { text }
        };
        plain(OrderAction::Record(Box::new((subject.await, kind))))
    }

    /// `command` is a re-run or a discard. It is checked first, and dropped if the undo fails.
    async fn undo_before(&self, command: Command, kept: Vec<String>) -> Met {
        let (plan, whose) = self.cleared_by(&command).await?;
        let mut order = self.admit(command.clone()).await?;
        if let OrderAction::Control(_, PlanControl::Rerun { undoes, .. }) = &mut order.action {
            *undoes = Some(kept.clone());
        }
        let (id, selection) = (&plan.header.id, self.select(whose, Vec::new()).await?);
        let works =
            |at: &UnitPlace| plan.unit(*at).clock_runs() && selection.includes(&plan.job(*at));
        let running = plan.in_flight().find(works);
        match (running, &command) {
            (None, _) => {}
            (Some(_), Command::Discard { .. }) => {
                self.stop_for_undo(command, &selection, kept.clone()).await?;
                order = plain(OrderAction::Continue);
                order.note = format!("discarded {selection}");
            }
            (Some(at), _) => {
                return Err(Refusal::busy(format!(
                    "{} is running, and could write after the undo; `plan pause {id}` stops it \
                     after the call in flight",
                    plan.name(at)
                ))
                .into());
            }
        }
        let undone = match self.engine.workspace.undo(selection.clone(), kept).await {
            Err(UndoError::Nothing(_)) => return Ok(order),
            Err(error) if matches!(order.action, OrderAction::Continue) => {
                return Err(UndoObstacle::Failed(format!(
                    "{}, but undid nothing: {error}",
                    order.note
                )));
            }
            undone => undone?,
        };
        if self.role != ClientRole::Console {
            let gap = if order.note.is_empty() { "" } else { "\n" };
            order.note = format!("{}{gap}{}", order.note, undone.summary);
        }
        self.mark_units(&undone, Some(&selection)).await;
        self.engine.input(Input::Order(NOBODY, 0, Ok(self.announcing(undone).await)));
        Ok(order)
    }

    async fn cleared_by(&self, command: &Command) -> Result<(Plan, ChangeOwner), Refusal> {
        match command {
            Command::Rerun { plan, steps, items, rerun: Rerun::Clear(scope) } => {
                let plan = self.find(plan).await?.plan()?;
                let (steps, items) = plan.find_rerun(steps, items)?;
                let whose = plan.undone_by(&steps, &items, *scope);
                Ok((plan, whose))
            }
            Command::Discard { plan, step, items } if let Some(whose) = command.discarded() => {
                let plan = self.find(plan).await?.plan()?;
                let (id, places) = (&plan.header.id, plan.find_places(step.as_deref(), items)?);
                let mut with_steps = places.iter().flat_map(|&place| [place, place.step.into()]);
                if let Some(place) = with_steps.find(|&place| plan.unit(place).state.is_settled()) {
                    let (name, state) = (plan.name(place), plan.unit(place).state.name());
                    return Err(Refusal::wrong_state(format!(
                        "{name} of plan {id} is {state} already; `undo` alone takes its changes back"
                    )));
                }
                Ok((plan, whose))
            }
            _ => Err(Refusal::invalid("only a re-run or a discard can undo first")),
        }
    }

    /// Work that runs must be discarded before it is undone, but not if the undo is bound to fail.
    async fn stop_for_undo(
        &self,
        discard: Command,
        selection: &WorkSelection,
        kept: Vec<String>,
    ) -> Result<(), UndoObstacle> {
        let (config, wanted) = (self.own.config.clone(), selection.clone());
        let preview =
            blocking(move || Review::open(&config.project, &config.user)?.preview(&wanted, &kept))
                .await;
        if let Some(why) = preview.map_err(UndoError::Io)?.refusal {
            return Err(UndoError::Refused(why).into());
        }
        (self.relay)(self.engine.clone(), self.own.clone(), discard).await?;
        for _ in 0..LOOKS.1 {
            if !self.engine.workspace.is_running(selection.clone()).await {
                break;
            }
            tokio::time::sleep(LOOKS.0).await;
        }
        Ok(())
    }

    /// Deletes the changes of the plans that are about to be pruned, of those that were discarded,
    /// and of turns that are in no conversation.
    pub(super) async fn prune(&self, prune: Prune, stored: Vec<SurveyedPlan>) -> Order<Context> {
        let (now, surveyed) = (Timestamp::now(), stored.clone());
        let look = self.engine.peek(move |own| {
            let state = own.state();
            let mut kept: BTreeSet<_> = surveyed.iter().map(|plan| plan.id.clone()).collect();
            kept.extend(state.unfinished.keys().chain(state.plans.keys()).cloned());
            for plan in &own.prunable(&prune, surveyed) {
                _ = kept.remove(&plan.id);
            }
            let conversations: BTreeSet<_> = state.conversations.keys().cloned().collect();
            (kept, conversations, state.turns.keys().copied().collect::<BTreeSet<_>>())
        });
        let (kept, conversations, turns) = look.await;
        let is_gone = move |author: &Author, at: Timestamp| {
            let is_talked_of =
                author.conversation_id.as_ref().is_some_and(|id| conversations.contains(id));
            let is_open = |job: &Job| matches!(job, Job::Turn { turn } if turns.contains(turn));
            let is_needed = author.plans().any(|id| kept.contains(id))
                || author.jobs.iter().any(is_open)
                || (is_talked_of && author.plans().next().is_none());
            let days = now.duration_since(at).as_secs_f64() / 86_400.0;
            !is_needed && days >= prune.older_than_days.unwrap_or(0.0)
        };
        self.forgetting(is_gone, OrderAction::Prune(prune, stored)).await
    }

    /// Deletes the changes of its turns, and of its plans that are gone.
    pub(super) async fn remove_conversation(&self, prefix: String) -> Admitted {
        let look = self.engine.peek(move |own| {
            let ids = own.state().plans.keys().chain(own.state().unfinished.keys());
            own.removable(&prefix)
                .map(|found| (found.id, ids.cloned().collect::<BTreeSet<PlanId>>()))
        });
        let ((id, mut kept), archive) = (look.await?, self.own.archive.clone());
        kept.extend(blocking(move || archive.stored_plan_ids()).await);
        let action = OrderAction::RemoveConversation(id.to_string());
        let is_gone = move |author: &Author, _| {
            author.conversation_id.as_ref() == Some(&id)
                && !author.plans().any(|id| kept.contains(id))
        };
        Ok(self.forgetting(is_gone, action).await)
    }

    async fn forgetting(
        &self,
        is_gone: impl Fn(&Author, Timestamp) -> bool + Send + 'static,
        action: OrderAction,
    ) -> Order<Context> {
        let failure = self.engine.workspace.forget(is_gone).await.err();
        let note =
            failure.map(|error| format!("warning: recorded changes were not deleted: {error}"));
        Order { note: note.unwrap_or_default(), ..plain(action) }
    }
}
