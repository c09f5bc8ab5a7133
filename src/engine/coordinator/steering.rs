//! The operator's words to work that is under way: `plan tell`, and messages that join a turn.

use super::orders::Done;
use super::{Coordinator, Terms};
use crate::engine::worker::Stop;
use crate::plan::{Plan, StepState};
use crate::protocol::{ConversationId, Job, Kind, Meta, PlanId, Refusal, Scope, Subject, Text};
use crate::state::{Phase, Turn};

impl<C: AsRef<Terms>> Coordinator<C> {
    pub(super) fn tell(
        &mut self,
        id: &PlanId,
        step: Option<&str>,
        text: Text,
    ) -> Result<Done, Refusal> {
        let plan = &self.state.plans[id];
        let (whole, root) = (Subject::plan(&plan.header), plan.header.root.clone());
        let told = listeners(plan, step)?;
        let ids = |steps: &[usize]| steps.iter().map(|&at| plan.steps()[at].id.clone()).collect();
        let (jobs, had_ended): (Vec<_>, _) =
            (told.iter().map(|&at| plan.job(at)).collect(), plan.progress().outcome.is_some());
        let reruns = plan.steps()[told[0]].unit.state == StepState::Completed;
        if reruns {
            let steps = ids(&plan.cleared_by(&told, Scope::Only));
            let cleared =
                Kind::PlanStepsCleared { steps, edit: None, output: None, told: Some(text) };
            self.record(plan.subject(told[0]), cleared);
        } else {
            self.record(whole.clone(), Kind::PlanTold { steps: ids(&told), text: text.clone() });
            jobs.iter().for_each(|job| self.pass_on(job, &text));
        }
        let progress = self.state.plans[id].progress();
        let (is_paused, was_interrupted) = (progress.paused, progress.interrupted);
        if was_interrupted {
            self.record(whole, Kind::PlanResumed { revive: false, parent: None });
        }
        if reruns || had_ended || was_interrupted {
            self.record_replays(id);
        }
        let note = is_paused
            .then(|| format!("plan {id} is paused; it reads this after `plan resume {id}`"));
        Ok(Done { note: note.unwrap_or_default(), ..Done::waking(root) })
    }

    /// Gives `text` to the operator's turn in this conversation, if that is using tools. A message
    /// never overtakes one that is in line.
    pub(super) fn join_turn(&mut self, conversation: &ConversationId, text: &Text) -> Option<Done> {
        let here = || {
            self.state
                .turns
                .values()
                .filter(|turn| turn.conversation_id.as_ref() == Some(conversation))
        };
        let is_in_line = |turn: &Turn| turn.sees.is_none() && turn.from.is_none();
        let turn = here().find(|turn| turn.phase == Phase::Running && turn.from.is_none())?;
        if !turn.tape.has_called_tools() || here().any(is_in_line) {
            return None;
        }
        let (job, root) = (turn.job(), turn.root.clone());
        self.record(turn.subject(), Kind::UserMessageJoined { text: text.clone() });
        self.pass_on(&job, text);
        Some(Done::waking(root))
    }

    /// A job that has no worker finds the words on its tape.
    fn pass_on(&mut self, job: &Job, text: &Text) {
        self.running.get_mut(job).into_iter().for_each(|running| running.said.push(text.clone()));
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
                Kind::AgentMessage { text, meta: Meta::default(), interim: true },
            );
        }
        Err(Stop::Suspended)
    }
}

/// The steps that words are for. There is at least one.
fn listeners(plan: &Plan, named: Option<&str>) -> Result<Vec<usize>, Refusal> {
    let id = &plan.header.id;
    let Some(named) = named else {
        let is_open = |at: &usize| !plan.steps()[*at].unit.state.is_settled();
        let open: Vec<_> = (0..plan.steps().len()).filter(is_open).collect();
        let told: Vec<_> =
            open.iter().copied().filter(|&at| plan.step_spec(at).has_model()).collect();
        return match (open.is_empty(), told.is_empty()) {
            (true, _) => {
                Err(Refusal(format!("plan {id} has no unfinished step; name a step to reopen it")))
            }
            (_, true) => Err(Refusal(format!(
                "no unfinished step of plan {id} has a model of its own to tell"
            ))),
            _ => Ok(told),
        };
    };
    let at = plan.find_step(named)?;
    let (spec, step) = (plan.step_spec(at), &plan.steps()[at].id);
    let refusal = match (&spec.skill, &spec.agent) {
        (Some(skill), _) => format!(
            "has no model of its own: it runs the skill {skill}. Tell that skill's plan, which `plan list` shows, or edit the step"
        ),
        (_, Some(agent)) => {
            format!("has no model of its own: it asks the agent {agent}. Edit the step instead")
        }
        _ if plan.steps()[at].unit.state == StepState::Discarded => {
            format!("is discarded; `plan retry {id} {step}` runs it again")
        }
        _ => return Ok(vec![at]),
    };
    Err(Refusal(format!("{step} of plan {id} {refusal}")))
}
