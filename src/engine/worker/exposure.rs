//! What a job has seen and been given before its own tape begins, and what it passes on.

use super::Worker;
use reyn_coordinator::job::StepExposure;
use reyn_host::threads::blocking;
use reyn_protocol::{Background, Text};

impl Worker {
    /// `description` is filled in, and `skill` is the one that the step's plan is a run of.
    pub(super) async fn expose_step(
        &mut self,
        start: &StepExposure,
        description: &Text,
        skill: Option<String>,
    ) {
        if !start.may_reach_web {
            return;
        }
        let mut exposure = start.exposure.clone();
        if start.has_clean_values {
            exposure.add_source(description.clone());
        }
        let (context, agent) = (self.context.clone(), self.lineage.agent.clone());
        if let Some(name) = skill
            && let Ok(skill) = blocking(move || context.skill(&agent, &name)).await
        {
            exposure.add_source(skill.body.clone());
            for step in &skill.steps {
                exposure.add_source(step.description.clone());
            }
        }
        self.progress.exposure.merge(&exposure);
    }

    /// Work that this job starts is as exposed as the job is, since the job's words go with it.
    pub(super) fn with_exposure(&self, background: Background) -> Background {
        let mut exposure = self.progress.exposure.clone();
        if background.exposure.is_some() {
            exposure.add_record(background.exposure.clone());
        }
        Background { exposure: Some(exposure.record()), ..background }
    }
}
