//! The commands that take changes to files back.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Admission, Obstacle, marking, plain};
use crate::{Context, changes};
use reyn_coordinator::{Order, OrderAction, PlanControl};
use reyn_core::link::ClientRole;
use reyn_core::plan::{Plan, UnitPlace};
use reyn_core::state::FoundPlan;
use reyn_host::clock;
use reyn_host::threads::blocking;
use reyn_protocol::{ChangeOwner, EventKind, Job, PlanId, Refusal, Rerun, RerunScope, Subject};
use reyn_workspace::{ChangeHistory, Reversal, Review, UndoError, WorkSelection};

/// How long a discarded step's command has to end, before its undo is refused.
const STOPPING_TIME: Duration = Duration::from_secs(10);

impl From<UndoError> for Obstacle {
    fn from(error: UndoError) -> Self {
        Self::UndoFailed(match error {
            UndoError::Nothing(_) => error.into(),
            _ => Refusal::from(error).within("nothing was changed"),
        })
    }
}

type Undone = Result<Order<Context>, Obstacle>;

impl Admission {
    pub(super) async fn undo(&self, whose: ChangeOwner, kept: Vec<String>) -> Undone {
        let selection = self.select(whose, kept.clone()).await?;
        let undone = self.engine.workspace.undo(selection.clone(), kept).await?;
        self.mark_units(&undone, Some(&selection)).await;
        Ok(self.announcing(undone).await)
    }

    pub(super) async fn redo(&self) -> Undone {
        let redone = self.engine.workspace.redo().await?;
        self.mark_units(&redone, None).await;
        Ok(self.announcing(redone).await)
    }

    /// The re-run is checked first, and dropped if the undo fails.
    pub(super) async fn undo_and_rerun(
        &self,
        prefix: &str,
        steps: Vec<String>,
        items: Vec<String>,
        scope: RerunScope,
        kept: Vec<String>,
    ) -> Undone {
        let plan = self.find(prefix).await?.plan()?;
        let (named_steps, named_items) = plan.find_rerun(&steps, &items)?;
        let whose = plan.undone_by(&named_steps, &named_items, scope);
        let rerun = Rerun::Clear(scope);
        let control = PlanControl::Rerun { steps, items, rerun, undoes: Some(kept.clone()) };
        let order = self.control(prefix, control).await?;
        let selection = self.select(whose, Vec::new()).await?;
        if let Some(at) = running_unit(&plan, &selection) {
            return Err(Obstacle::Refused(Refusal::busy(format!(
                "{} is running, and could write after the undo; `plan pause {}` stops it \
                 after the call in flight",
                plan.name(at),
                plan.header.id
            ))));
        }
        Ok(self.undo_before(order, &selection, kept).await?)
    }

    /// Work that runs must be discarded before it is undone, but not if the undo is bound to fail.
    /// Other work is discarded only once it has been undone.
    pub(super) async fn undo_and_discard(
        &self,
        prefix: String,
        step: Option<String>,
        items: Vec<String>,
        kept: Vec<String>,
    ) -> Undone {
        let plan = self.find(&prefix).await?.plan()?;
        check_unsettled(&plan, &plan.find_places(step.as_deref(), &items)?)?;
        let whose =
            ChangeOwner::of_plan(prefix.clone(), step.iter().cloned().collect(), items.clone());
        let selection = self.select(whose.clone(), Vec::new()).await?;
        if running_unit(&plan, &selection).is_none() {
            let order = self.discarding(&prefix, step, items, self.role).await?;
            return Ok(self.undo_before(order, &selection, kept).await?);
        }
        self.check_undo(selection.clone(), kept.clone()).await?;
        let discard = self.discarding(&prefix, step, items, ClientRole::Detached).await?;
        self.disown_copies(whose).await;
        self.order_first(discard).await?;
        clock::timeout(STOPPING_TIME, self.engine.workspace.commands_ended(&selection)).await;
        let order =
            Order { note: format!("discarded {selection}"), ..plain(OrderAction::Continue) };
        self.undo_before(order, &selection, kept).await.map_err(|error| {
            let context = format!("discarded {selection}, but undid nothing");
            Obstacle::UndoFailed(Refusal::from(error).within(&context))
        })
    }

    /// Gives `order` back once the undo is made and recorded, or if there is nothing to undo.
    async fn undo_before(
        &self,
        mut order: Order<Context>,
        selection: &WorkSelection,
        kept: Vec<String>,
    ) -> Result<Order<Context>, UndoError> {
        let undone = match self.engine.workspace.undo(selection.clone(), kept).await {
            Err(UndoError::Nothing(_)) => return Ok(order),
            undone => undone?,
        };
        if self.role != ClientRole::Console {
            let gap = if order.note.is_empty() { "" } else { "\n" };
            order.note = format!("{}{gap}{}", order.note, undone.summary);
        }
        self.mark_units(&undone, Some(selection)).await;
        self.order_first(self.announcing(undone).await).await.map_err(UndoError::Refused)?;
        Ok(order)
    }

    async fn check_undo(
        &self,
        selection: WorkSelection,
        kept: Vec<String>,
    ) -> Result<(), UndoError> {
        let config = self.own.config.clone();
        let preview =
            move || Review::open(&config.project, &config.user)?.preview(&selection, &kept);
        match blocking(preview).await?.refusal {
            Some(why) => Err(UndoError::Refused(Refusal::wrong_state(why))),
            None => Ok(()),
        }
    }

    /// Each of the paths `kept` must name a change of it.
    pub(super) async fn select(
        &self,
        whose: ChangeOwner,
        kept: Vec<String>,
    ) -> Result<WorkSelection, Obstacle> {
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
    pub(super) async fn mend_marks(&self) {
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

    async fn mark(&self, plan: PlanId, marks: PlanControl) {
        // A plan's changes can be undone after the plan itself has gone.
        _ = self.order_first(plain(OrderAction::Control(plan, marks))).await;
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
}

fn running_unit(plan: &Plan, selection: &WorkSelection) -> Option<UnitPlace> {
    plan.in_flight().find(|&at| plan.unit(at).clock_runs() && selection.includes(&plan.job(at)))
}

fn check_unsettled(plan: &Plan, places: &[UnitPlace]) -> Result<(), Refusal> {
    for place in places.iter().flat_map(|&place| [place, place.step.into()]) {
        let state = plan.unit(place).state;
        if state.is_settled() {
            return Err(Refusal::wrong_state(format!(
                "{} of plan {} is {} already; `undo` alone takes its changes back",
                plan.name(place),
                plan.header.id,
                state.name()
            )));
        }
    }
    Ok(())
}
