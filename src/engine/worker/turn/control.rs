//! `control_plan`: the operator's own commands on a plan, given by a model.

use serde::Deserialize;
use serde_json::Value;

use super::capable::CapableTurn;
use crate::lookup;
use crate::worker::approval::CallConsent;
use crate::worker::own_calls::arguments;
use crate::worker::{Gate, Stop};
use reyn_core::tape::CallStage;
use reyn_protocol::{
    Approval, Command, EventKind, PlanId, Rerun, RerunScope, Text, ToolCall, ToolResult, plain,
    text,
};

#[derive(Deserialize)]
struct Arguments {
    plan_id: String,
    action: Action,
    step_id: Option<String>,
    #[serde(default)]
    items: Vec<Value>,
    text: Option<Text>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Pause,
    Resume,
    Retry,
    Tell,
    Discard,
}

impl CapableTurn<'_> {
    pub(super) async fn control_plan(
        &mut self,
        call: &ToolCall,
        stage: CallStage,
    ) -> Result<ToolResult, Stop> {
        let leave = match CallConsent::at(stage)? {
            Ok(leave) => leave,
            Err(result) => return Ok(result),
        };
        // The plan is read from disk, where one that this turn has started must be.
        self.worker.pass(Gate::Action).await;
        let (id, command, action) = match self.command(call).await {
            Ok(checked) => checked,
            Err(refusal) => return Ok(refusal),
        };
        let (tool, action) = (call.name.clone(), Text::from(action));
        if matches!(command, Command::Discard { .. }) {
            let (tool, grant, action) = (tool.clone(), action.to_string(), action.clone());
            leave.require(Approval { tool, action, grant, ..Approval::default() })?;
        }
        self.worker.record(EventKind::ToolStarted {
            tool,
            action,
            side_effects: true,
            process: None,
        });
        self.worker.pass(Gate::Committed).await;
        let Some(commander) = &self.worker.line.commander else { return Err(Stop::Suspended) };
        Ok(match commander(command).await {
            Ok(note) => {
                ToolResult::ok(text::paragraphs(["Done.", &note, &self.standing(id).await]))
            }
            Err(refusal) => refusal.into(),
        })
    }

    /// Also gives the plan, and the command in words.
    async fn command(&self, call: &ToolCall) -> Result<(PlanId, Command, String), ToolResult> {
        let Arguments { plan_id, action, step_id, items, text } = arguments(call)?;
        let items: Vec<_> = items.iter().map(plain).collect();
        let found =
            lookup::of_agent(&self.worker.context, &self.work.task.turn.agent, plan_id).await?;
        let places = found.find_places(step_id.as_deref(), &items)?;
        let (id, step) = (
            found.header.id.clone(),
            places.first().map(|at| found.steps()[at.step].id.to_string()),
        );
        let target = step
            .as_ref()
            .map_or(format!("plan {id}"), |_| format!("{} of plan {id}", found.names(&places, 5)));
        let (plan, goal) = (id.to_string(), text::one_line(found.goal(), 80));
        let missing = |what| ToolResult::error(format!("this action needs {what}"));
        let (command, words) = match action {
            Action::Pause => (Command::Pause { plan }, format!("pause plan {id}")),
            Action::Resume => (Command::Resume { plan }, format!("resume plan {id}")),
            Action::Retry => {
                let steps =
                    vec![step.ok_or_else(|| {
                        missing("step_id; resume goes on with every failed step")
                    })?];
                (
                    Command::Rerun { plan, steps, items, rerun: Rerun::Clear(RerunScope::Only) },
                    format!("retry {target}"),
                )
            }
            Action::Tell => {
                let text = text.ok_or_else(|| missing("text"))?;
                let words = format!("tell {target}: {text}");
                (Command::Tell { plan, step, items, text }, words)
            }
            Action::Discard => {
                (Command::Discard { plan, step, items }, format!("discard {target} ({goal})"))
            }
        };
        Ok((id, command, words))
    }
}
