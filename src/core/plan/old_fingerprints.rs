//! Items keep their results while their fingerprint stays the same, and release 0.2 made that from
//! less. Without this, they would all run again the first time that their list is made anew.

use super::{Plan, StepInputs};

impl Plan {
    /// Call it on a plan that has just been read.
    pub fn renew_old_fingerprints(&mut self) {
        for at in 0..self.steps().len() {
            let Some(items) = self.steps()[at].listed() else { continue };
            let step = self.step_spec(at);
            if step.command().is_none() && step.check.is_none() {
                continue;
            }
            let inputs = StepInputs::new(self, at.into());
            if items.given == inputs.fingerprint_in_release_0_2()
                && let Some(items) = &mut self.progress.steps[at].items
            {
                items.given = inputs.fingerprint();
            }
        }
    }
}
