//! The operator's words to work that is under way: `plan tell`, and messages that join a turn.

use super::orders::OrderOutcome;
use super::{ChainSettings, Coordinator};
use crate::job::Stop;
use reyn_core::plan::{Plan, StepState, UnitPlace};
use reyn_core::state::{Turn, TurnState};
use reyn_protocol::{
    Ask, ConversationId, EventKind, Job, MessageMeta, PlanId, Refusal, RerunScope, RoutingMode,
    Subject, Text, Work,
};

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    pub(super) fn tell(
        &mut self,
        id: &PlanId,
        step: Option<&str>,
        items: &[String],
        text: &Text,
    ) -> Result<OrderOutcome, Refusal> {
        let plan = &self.state.plans[id];
        let (whole, root) = (Subject::plan(&plan.header), plan.header.root.clone());
        if step.is_none() && plan.graph().position(text.trim()).is_some() {
            return Err(Refusal::invalid(format!(
                "{} is a step of plan {id}; give the words for it too",
                text.trim()
            )));
        }
        let had_ended = plan.progress().outcome.is_some();
        let has_result = |place: &UnitPlace| {
            [*place, place.step.into()].iter().any(|&at| plan.unit(at).output().is_some())
        };
        let (done, open): (Vec<_>, Vec<_>) =
            listeners(plan, step, items)?.into_iter().partition(has_result);
        let items_of = |places: &[UnitPlace]| {
            places.iter().copied().filter(|place| place.item.is_some()).collect::<Vec<_>>()
        };
        let reruns = !done.is_empty();
        let cleared = done.first().map(|first| {
            let (steps, narrowed) =
                plan.clearing(&[first.step], &items_of(&done), RerunScope::Only);
            let told = Some(text.clone());
            (
                plan.subject(first.step),
                EventKind::PlanStepsCleared { steps, edit: None, output: None, told, narrowed },
            )
        });
        let mut steps: Vec<_> = open.iter().map(|place| place.step).collect();
        steps.dedup();
        let hears = |place: &UnitPlace| {
            open.binary_search(place).or(open.binary_search(&place.step.into())).is_ok()
        };
        let jobs: Vec<_> = plan.in_flight().filter(hears).map(|place| plan.job(place)).collect();
        let items = open.iter().filter_map(|&place| plan.item(place).cloned()).collect();
        let told = (
            whole.clone(),
            EventKind::PlanTold { steps: plan.ids(&steps), text: text.clone(), items },
        );
        for (subject, kind) in cleared.into_iter().chain((!open.is_empty()).then_some(told)) {
            self.record(subject, kind);
        }
        for job in &jobs {
            self.pass_on(job, text);
        }
        let progress = self.state.plans[id].progress();
        let (is_paused, was_interrupted) = (progress.paused, progress.interrupted);
        if was_interrupted {
            self.record(whole, EventKind::PlanResumed { revive: false, parent: None });
        }
        if reruns || had_ended || was_interrupted {
            self.record_replays(id);
        }
        let is_at_limit =
            self.has_question(id, |ask| matches!(ask, Ask::Limit { .. }) && !ask.holds_items());
        let when = if is_at_limit {
            "its question is answered".into()
        } else {
            format!("`plan resume {id}`")
        };
        let note = is_paused.then(|| format!("plan {id} is paused; it reads this after {when}"));
        Ok(OrderOutcome { note: note.unwrap_or_default(), ..OrderOutcome::waking(root) })
    }

    /// Gives `text` to the operator's turn in this conversation, if that is using tools. A message
    /// never overtakes one that is in line.
    pub(super) fn join_turn(
        &mut self,
        conversation: &ConversationId,
        text: &Text,
    ) -> Option<OrderOutcome> {
        let here = || {
            self.state
                .turns
                .values()
                .filter(|turn| turn.conversation_id.as_ref() == Some(conversation))
        };
        let is_in_line = |turn: &Turn| {
            let is_message = !matches!(turn.mode, RoutingMode::Command | RoutingMode::Compact);
            is_message && turn.sees.is_none() && turn.from.is_none()
        };
        let turn = here().find(|turn| turn.phase == TurnState::Running && turn.from.is_none())?;
        if !turn.tape.has_called_tools() || here().any(is_in_line) {
            return None;
        }
        let (job, root) = (turn.job(), turn.root.clone());
        self.record(turn.subject(), EventKind::UserMessageJoined { text: text.clone() });
        self.pass_on(&job, text);
        Some(OrderOutcome::waking(root))
    }

    /// A job that has no worker finds the words on its tape.
    fn pass_on(&mut self, job: &Job, text: &Text) {
        if let Some(running) = self.running.get_mut(job) {
            running.said.push(text.clone());
        }
    }

    /// A job cannot complete with words unread, so it is started again.
    pub(super) fn go_on_for_unread(
        &mut self,
        subject: &Subject,
        ended: Result<Option<Text>, Stop>,
    ) -> Result<Option<Text>, Stop> {
        if let Some(text) = ended?.filter(|_| subject.turn.is_some()) {
            self.record(
                subject.clone(),
                EventKind::AgentMessage { text, meta: MessageMeta::default(), interim: true },
            );
        }
        Err(Stop::Suspended)
    }
}

/// The steps or items that words are for, in order. There is at least one.
fn listeners(
    plan: &Plan,
    named: Option<&str>,
    items: &[String],
) -> Result<Vec<UnitPlace>, Refusal> {
    let (id, places) = (&plan.header.id, plan.find_places(named, items)?);
    let Some(&UnitPlace { step: at, item }) = places.first() else {
        let is_open = |at: &usize| !plan.steps()[*at].unit.state.is_settled();
        let open: Vec<_> = (0..plan.steps().len()).filter(is_open).collect();
        let told: Vec<_> = open
            .iter()
            .copied()
            .filter(|&at| plan.step_spec(at).can_be_told())
            .map(UnitPlace::from)
            .collect();
        return match (open.is_empty(), told.is_empty()) {
            (true, _) => Err(Refusal::wrong_state(format!(
                "plan {id} has no unfinished step; name a step to reopen it"
            ))),
            (_, true) => Err(Refusal::wrong_state(format!(
                "no unfinished step of plan {id} has a model of its own to tell"
            ))),
            _ => Ok(told),
        };
    };
    let (spec, step) = (plan.step_spec(at), &plan.steps()[at].id);
    let is_dropped = |place: UnitPlace| {
        matches!(plan.unit(place).state, StepState::Discarded | StepState::Skipped)
    };
    let refusal = match &spec.work {
        Work::Skill(skill) => format!(
            "has no model of its own: it runs the skill {skill}. Tell that skill's plan, which `plan list` shows, or edit the step"
        ),
        Work::Peer(agent) => {
            format!("has no model of its own: it asks the agent {agent}. Edit the step instead")
        }
        Work::Command(_) => {
            "has no model of its own: it runs a command. Revise the plan instead".to_owned()
        }
        Work::Model(_)
            if item.is_some()
                && plan.unit(at).output().is_some()
                && plan.steps()[at].listed().is_none() =>
        {
            format!(
                "has a result that was set by hand, and not by its items; `plan retry {id} {step}` runs them again"
            )
        }
        Work::Model(_)
            if let Some(&place) =
                [at.into()].iter().chain(&places).find(|&&place| is_dropped(place)) =>
        {
            let (name, state) = (plan.name(place), plan.unit(place).state.name());
            return Err(Refusal::wrong_state(format!(
                "{name} of plan {id} is {state}; `plan retry {id} {step}` runs it again"
            )));
        }
        Work::Model(_) => match plan.steps()[at]
            .listed()
            .filter(|_| item.is_none() && plan.unit(at).output().is_some())
        {
            None => return Ok(places),
            Some(items) if items.failed().is_empty() => {
                "has no unfinished item; name those to reopen with --item".to_owned()
            }
            Some(items) => {
                return Ok(items
                    .failed()
                    .iter()
                    .map(|&own| UnitPlace { step: at, item: Some(own) })
                    .collect());
            }
        },
    };
    Err(Refusal::wrong_state(format!("{step} of plan {id} {refusal}")))
}
