//! Asking the operator, and acting on the answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::orders::OrderOutcome;
use super::{ChainSettings, Coordinator};
use reyn_core::state::FoundPlan;
use reyn_protocol::{
    Answer, Ask, ChainId, Choice, EventKind, Job, PlanId, Question, QuestionId, Refusal, Subject,
    Text,
};

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    pub(super) fn ask(&mut self, subject: Subject, ask: Ask) {
        let Some(root) = self.state.root(&subject).cloned() else { return };
        let mut question_id = QuestionId::random(&mut self.random);
        while self.state.questions.iter().any(|question| question.id == question_id) {
            question_id = QuestionId::random(&mut self.random);
        }
        self.record(self.with_origin(subject), EventKind::QuestionAsked { question_id, root, ask });
    }

    /// Names the step and plan that delegated work is done for.
    pub(super) fn with_origin(&self, mut subject: Subject) -> Subject {
        let Some(job) = subject.job() else { return subject };
        if let (Job::Turn { .. }, Some(Job::Step { plan_id, step_id, item, .. })) =
            (&job, self.state.step_served(&job))
        {
            (subject.plan_id, subject.step_id) = (Some(plan_id.clone()), Some(step_id.clone()));
            subject.item.clone_from(item);
        }
        let payer = self.state.payer(&job).map(|plan| plan.header.id.clone());
        subject.parent_plan_id = payer.filter(|payer| subject.plan_id.as_ref() != Some(payer));
        subject
    }

    /// The failure that takes the place of a question, if nothing in this chain may wait.
    pub(super) fn unanswerable(&self, root: &ChainId, ask: &Ask) -> Option<Text> {
        self.settings(root).filter(|settings| settings.unattended)?;
        Some(format!("it runs unattended, and would have to ask: {}", ask.line(300)).into())
    }

    pub(super) fn has_question(&self, plan: &PlanId, wanted: impl Fn(&Ask) -> bool) -> bool {
        let mut questions = self.state.questions.iter();
        questions.any(|question| question.origin.own_plan() == Some(plan) && wanted(&question.ask))
    }

    /// The answer settles the like questions of the chains in `contexts` too.
    pub(super) fn answer(
        &mut self,
        id: &QuestionId,
        answer: Answer,
        contexts: &BTreeMap<ChainId, Arc<C>>,
    ) -> Result<OrderOutcome, Refusal> {
        let found = self.state.questions.iter().find(|question| question.id == *id).cloned();
        let found =
            found.ok_or_else(|| Refusal::not_found(format!("question {id} is no longer open")))?;
        let Question { id, mut origin, root, ask } = found.clone();
        if let Some((id, cause)) =
            origin.own_plan().and_then(|id| self.unreadable.get_key_value(id))
        {
            return Err(FoundPlan::refusal(id, cause));
        }
        let choice = answer.choice;
        // Its conversation may have been removed, and a discarded plan cannot say where else to go.
        origin.conversation_id = self.conversation_of(&origin, &EventKind::TurnStarted);
        // These take the question with them, so a crash cannot leave it answered and not obeyed.
        match (choice, origin.turn, &ask) {
            (Choice::Discard, Some(_), _) => {
                self.record(origin.clone(), EventKind::TurnStopped { reason: "Stopped".into() });
            }
            (Choice::Discard, None, Ask::UnknownOutcome { .. } | Ask::Conflict { .. }) => {
                self.record(origin.clone(), EventKind::PlanStepDiscarded);
            }
            (Choice::Discard, ..) => self.abort(origin.clone()),
            _ => {}
        }
        self.record(origin.clone(), EventKind::QuestionAnswered { question_id: id, answer });
        let mut done = OrderOutcome::waking(root);
        let covered = self.state.questions.iter().filter(|other| {
            let is_readable =
                other.origin.own_plan().is_none_or(|id| self.state.plans.contains_key(id));
            let is_of_step = (&other.origin.plan_id, &other.origin.step_id)
                == (&origin.plan_id, &origin.step_id);
            let is_sibling = is_of_step
                && ask.of_commands().is_some()
                && choice != Choice::Deny
                && ask == other.ask;
            (is_sibling || found.settles(choice, other))
                && contexts.contains_key(&other.root)
                && is_readable
        });
        for Question { id, origin, root, ask } in covered.cloned().collect::<Vec<_>>() {
            let answer = ask.read_answer(Choice::Allow.name())?;
            self.record(origin, EventKind::QuestionAnswered { question_id: id, answer });
            done.roots.insert(root);
        }
        Ok(done)
    }
}
