//! The handlers of the tools that the engine carries out itself.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::dialogue::Dialogue;
use super::tool_call::not_offered;
use super::{Gate, Stop, Worker};
use reyn_protocol::{Ask, EngineTool, Text, ToolCall, ToolResult};

#[derive(Deserialize)]
pub struct SkillArguments {
    #[serde(alias = "name")]
    pub skill: String,
    #[serde(default)]
    pub input: Text,
}

impl Worker {
    pub(super) async fn call_own_tool(
        &mut self,
        tool: EngineTool,
        dialogue: &mut Dialogue,
        call: &ToolCall,
    ) -> Result<ToolResult, Stop> {
        match tool {
            EngineTool::AskUser => self.ask_user(call),
            EngineTool::GiveUp => Ok(self.give_up(call)),
            EngineTool::FindTools => Ok(self.find_tools(dialogue, call)),
            EngineTool::RunSkill => self.run_skill(call).await,
            // Only a capable model's reply has these, and `turn/capable.rs` takes their calls first.
            EngineTool::SendToAgent
            | EngineTool::Plan
            | EngineTool::PlanStatus
            | EngineTool::ControlPlan => Ok(not_offered(dialogue, call)),
        }
    }

    fn ask_user(&mut self, call: &ToolCall) -> Result<ToolResult, Stop> {
        #[derive(Deserialize)]
        struct Arguments {
            question: Text,
        }
        match arguments(call) {
            Ok(Arguments { question }) => {
                self.record_start(call, question.clone());
                Err(Stop::Ask(Ask::User { question }))
            }
            Err(invalid) => Ok(invalid),
        }
    }

    /// The model reads the result only if the step goes on after all.
    fn give_up(&mut self, call: &ToolCall) -> ToolResult {
        #[derive(Deserialize)]
        struct Arguments {
            reason: Text,
        }
        arguments(call).map_or_else(|invalid| invalid, |Arguments { reason }| {
            self.record_start(call, reason);
            ToolResult::ok(
                "The step failed with that reason. The operator has since told it to go on, and \
                 may have removed the cause, so try again.",
            )
        })
    }

    async fn run_skill(&mut self, call: &ToolCall) -> Result<ToolResult, Stop> {
        let SkillArguments { skill, input } = match arguments(call) {
            Ok(arguments) => arguments,
            Err(invalid) => return Ok(invalid),
        };
        self.pass(Gate::Action).await;
        match self.skill_child(&skill, &input, self.background.clone(), true, true).await {
            Ok(child) => {
                self.record_start(call, format!("{skill} {input}").into());
                self.start(child);
                Err(Stop::Suspended)
            }
            Err(refusal) => Ok(ToolResult::error(refusal.message)),
        }
    }
}

/// Models write `null` or `""` for an argument that they mean to leave out.
pub fn arguments<T: DeserializeOwned>(call: &ToolCall) -> Result<T, ToolResult> {
    fn tidy(value: &mut Value) {
        if let Value::Object(fields) = value {
            fields.retain(|_, value| !value.is_null() && *value != "");
            if let Some(Value::Array(steps)) = fields.get_mut("steps") {
                for step in steps {
                    tidy(step);
                }
            }
        }
    }
    let invalid = |error: &dyn std::fmt::Display| {
        ToolResult::error(format!("invalid arguments for {}: {error}", call.name))
    };
    let json = Some(call.arguments.trim()).filter(|json| !json.is_empty()).unwrap_or("{}");
    let mut value = serde_json::from_str(json).map_err(|error| invalid(&error))?;
    tidy(&mut value);
    serde_path_to_error::deserialize(value).map_err(|error| invalid(&error))
}
