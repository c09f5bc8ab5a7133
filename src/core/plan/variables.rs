//! Finds a `$PARAM_NAME` or `$INPUTS/ID` that a command would not get. The shell takes the first for
//! empty, so that `rm -r $PARAM_DRI/build` would remove `/build`.

use super::{mentions, params};
use reyn_protocol::{PlanSpec, StepSpec, text};

pub fn check(command: &str, spec: &PlanSpec, step: &StepSpec) -> Result<(), String> {
    for name in mentions::needed_params(command) {
        let is_declared = spec.params.keys().any(|own| params::variable(own) == name);
        if !is_declared && !mentions::assigns(command, &name) {
            let known = spec.params.keys().map(|own| format!("{own} (${})", params::variable(own)));
            return Err(format!(
                "${name} is no parameter of the plan; its parameters are: {}. Add it to params, or \
                 write ${{{name}:?}} if it is set elsewhere",
                text::list(known)
            ));
        }
    }
    for id in mentions::needed_inputs(command) {
        let is_dependency = step.depends_on.iter().any(|own| own.as_ref() == id);
        if !is_dependency && !mentions::assigns(command, "INPUTS") {
            return Err(format!(
                "$INPUTS/{id} would not exist, as {id} is not in depends_on; the steps there are: {}",
                text::list(&step.depends_on)
            ));
        }
    }
    Ok(())
}
