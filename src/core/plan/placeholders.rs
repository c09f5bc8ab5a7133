//! Finds a `{{ }}` in a command that was meant to be filled in. Commands are never templated, so it
//! would reach the shell as text, where a check such as `! grep old {{ item }}` always passes.

use super::expression::Expression;
use super::params;
use reyn_protocol::{PlanSpec, text};

/// Other tools' templates, such as `{{.Name}}`, are left alone.
pub fn check(command: &str, spec: &PlanSpec) -> Result<(), String> {
    for after in command.split("{{").skip(1) {
        let Some((source, _)) = after.split_once("}}") else { continue };
        let Ok(expression) = Expression::parse(source.trim_matches(['{', '-'])) else { continue };
        if let Some(advice) = expression.names.iter().find_map(|name| advice(name, spec)) {
            let source = text::one_line(source, 80);
            return Err(format!(
                "{{{{ {source} }}}} is not filled in in a command; {advice}. For the braces \
                 themselves, put quotes between them, as in {{\"\"{{"
            ));
        }
    }
    Ok(())
}

fn advice(name: &str, spec: &PlanSpec) -> Option<String> {
    let parts: Vec<_> = name.split('.').collect();
    match parts[..] {
        ["item"] => Some(r#"write "$ITEM""#.to_owned()),
        ["item", field, ..] => Some(format!(
            r#"$ITEM holds the item as JSON, so write "$(jq -r .{field} <<< "$ITEM")""#
        )),
        ["params", param, ..] => Some(format!(r#"write "${}""#, params::variable(param))),
        ["steps", id, ..] if spec.steps.iter().any(|step| step.id.as_ref() == id) => {
            Some(format!(r#"that step's result is in the file "$INPUTS/{id}""#))
        }
        _ => None,
    }
}
