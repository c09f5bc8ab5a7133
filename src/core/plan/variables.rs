//! Finds a `$PARAM_NAME` or `$INPUTS/ID` that a command would not get. The shell takes the first for
//! empty, so that `rm -r $PARAM_DRI/build` would remove `/build`.

use std::sync::LazyLock;

use regex::Regex;

use super::params;
use reyn_protocol::{PlanSpec, StepSpec, text};

pub fn check(command: &str, spec: &PlanSpec, step: &StepSpec) -> Result<(), String> {
    if !(command.contains("PARAM_") || command.contains("INPUTS")) {
        return Ok(());
    }
    let lines = command.lines().filter(|line| !line.trim_start().starts_with('#'));
    let code = lines.collect::<Vec<_>>().join("\n").replace("\\$", "");
    check_params(&code, spec)?;
    check_inputs(&code, step)
}

fn check_params(code: &str, spec: &PlanSpec) -> Result<(), String> {
    static USE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\$(\{#?)?(PARAM_[A-Za-z0-9_]+)(:?[-=+?])?").expect("a valid pattern")
    });
    let declared: Vec<_> = spec.params.keys().map(|name| params::variable(name)).collect();
    for found in USE.captures_iter(code) {
        let name = &found[2];
        let allows_for_unset = found.get(1).is_some() && found.get(3).is_some();
        if allows_for_unset || declared.iter().any(|own| own == name) || assigns(code, name) {
            continue;
        }
        let known = spec.params.keys().map(|own| format!("{own} (${})", params::variable(own)));
        return Err(format!(
            "${name} is no parameter of the plan; its parameters are: {}. Add it to params, or \
             write ${{{name}:?}} if it is set elsewhere",
            text::list(known)
        ));
    }
    Ok(())
}

fn check_inputs(code: &str, step: &StepSpec) -> Result<(), String> {
    static USE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\$\{?INPUTS\}?"?/["']?([\w-]+)(["']?[*?\[{$])?"#).expect("a valid pattern")
    });
    for found in USE.captures_iter(code) {
        let id = text::composed(&found[1]);
        // As in `$INPUTS/part-*`.
        let is_only_a_start = found.get(2).is_some();
        let is_dependency = step.depends_on.iter().any(|own| own.as_ref() == &*id);
        if !(is_only_a_start || is_dependency || assigns(code, "INPUTS")) {
            return Err(format!(
                "$INPUTS/{id} would not exist, as {id} is not in depends_on; the steps there are: {}",
                text::list(&step.depends_on)
            ));
        }
    }
    Ok(())
}

fn assigns(code: &str, name: &str) -> bool {
    let plainly = format!(r"(^|[\s;&|(]){name}\+?=");
    let by_default = format!(r"\$\{{{name}:?=");
    let by_builtin = format!(r"\b(for|read|mapfile|readarray|printf -v)\s([^;&|<\n]*\s)?{name}\b");
    let pattern = format!("{plainly}|{by_default}|{by_builtin}");
    Regex::new(&pattern).expect("a name has only letters, digits and _").is_match(code)
}
