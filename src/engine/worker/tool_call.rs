//! One tool call: its approval, its intent record and its result, from wherever it had got to.

use std::path::PathBuf;
use std::time::Instant;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Gate, Stop, Worker};
use crate::llm::ToolSpec;
use crate::protocol::{Answer, Approval, Ask, Choice, Kind, Text, ToolCall, ToolResult, text};
use crate::tape::Stage;

pub const ASK_USER: &str = "ask_user";
pub const RUN_SKILL: &str = "run_skill";

/// The tools that the engine carries out itself.
pub fn engine_tools() -> [ToolSpec; 2] {
    let string = json!({"type": "string"});
    let spec = |name: &str, description: &str, properties: serde_json::Value| ToolSpec {
        name: name.to_owned(),
        description: description.to_owned(),
        parameters: json!({
            "type": "object",
            "required": properties.as_object().map(|all| all.keys().collect::<Vec<_>>()),
            "properties": properties,
        }),
    };
    [
        spec(
            ASK_USER,
            "Ask the user a question that only they can answer.",
            json!({"question": string}),
        ),
        spec(
            RUN_SKILL,
            "Run a skill and get its result.",
            json!({"skill": string, "input": string}),
        ),
    ]
}

impl Worker {
    pub(super) async fn call_tool(
        &mut self,
        call: &ToolCall,
        stage: Stage,
        offered: &[ToolSpec],
        readable: &[PathBuf],
    ) -> Result<(), Stop> {
        let began = Instant::now();
        let result = match stage {
            Stage::Begun { tool, action, side_effects: true } => {
                return Err(Stop::Ask(Ask::UnknownOutcome { tool, action }));
            }
            Stage::Handed(result) => result.ok_or(Stop::Suspended)?,
            Stage::Answered(answer) => {
                if let Some(result) = result_of(&answer) {
                    result
                } else {
                    let covers = |now: &Approval| {
                        answer.approves.is_none_or(|shown| shown == now.fingerprint())
                    };
                    self.run_tool(call, readable, covers).await?
                }
            }
            _ if !offered.iter().any(|tool| tool.name == call.name) => {
                let (name, tools) = (&call.name, text::list(offered.iter().map(|tool| &tool.name)));
                ToolResult::error(format!("unknown tool {name:?}; the tools here are: {tools}"))
            }
            _ if call.name == ASK_USER => self.ask_user(call)?,
            _ if call.name == RUN_SKILL => self.run_skill(call).await?,
            // A read-only tool that was cut short had any approval that it needed.
            stage => self.run_tool(call, readable, |_| stage != Stage::New).await?,
        };
        let duration_ms = began.elapsed().as_millis() as u64;
        self.record(Kind::ToolCompleted { tool: call.name.clone(), result, duration_ms });
        Ok(())
    }

    async fn run_tool(
        &mut self,
        call: &ToolCall,
        readable: &[PathBuf],
        is_approved: impl FnOnce(&Approval) -> bool,
    ) -> Result<ToolResult, Stop> {
        self.pass(Gate::Action).await;
        let mut prepared = match self
            .context
            .tools
            .prepare(
                &call.name,
                &call.arguments,
                &crate::tools::Caller {
                    readable: readable.to_vec(),
                    versions: self.fold.versions().clone(),
                    by_operator: false,
                },
            )
            .await
        {
            Ok(prepared) => prepared,
            Err(refused) => return Ok(refused),
        };
        if let Some(approval) = prepared.approval.take().filter(|approval| !is_approved(approval)) {
            return Err(Stop::Ask(Ask::Approval(approval)));
        }
        let (action, side_effects) = (prepared.action.clone(), prepared.side_effects);
        let armed = match prepared.arm() {
            Ok(armed) => armed,
            Err(refused) => return Ok(refused),
        };
        let (tool, process) = (call.name.clone(), armed.process());
        self.record(Kind::ToolStarted { tool, action, side_effects, process });
        if side_effects {
            self.pass(Gate::Committed).await;
        }
        Ok(armed.run(&self.sink()).await)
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

    async fn run_skill(&mut self, call: &ToolCall) -> Result<ToolResult, Stop> {
        #[derive(Deserialize)]
        struct Arguments {
            #[serde(alias = "name")]
            skill: String,
            #[serde(default)]
            input: Text,
        }
        let Arguments { skill, input } = match arguments(call) {
            Ok(arguments) => arguments,
            Err(invalid) => return Ok(invalid),
        };
        self.pass(Gate::Action).await;
        match self.skill_child(&skill, &input, true, true).await {
            Ok(child) => {
                self.record_start(call, format!("{skill} {input}").into());
                self.start(child);
                Err(Stop::Suspended)
            }
            Err(refusal) => Ok(ToolResult::error(refusal.0)),
        }
    }

    fn record_start(&mut self, call: &ToolCall, action: Text) {
        let tool = call.name.clone();
        self.record(Kind::ToolStarted { tool, action, side_effects: false, process: None });
    }
}

fn arguments<T: DeserializeOwned>(call: &ToolCall) -> Result<T, ToolResult> {
    serde_json::from_str(&call.arguments)
        .map_err(|error| ToolResult::error(format!("invalid arguments for {}: {error}", call.name)))
}

/// What the model reads in place of the tool's own result. `None` means that the tool is to run.
fn result_of(Answer { choice, text, .. }: &Answer) -> Option<ToolResult> {
    let note = if text.is_empty() { String::new() } else { format!(" They said: {text}") };
    match choice {
        Choice::Allow | Choice::Always | Choice::Rerun => None,
        Choice::Text => Some(ToolResult::ok(text.clone())),
        Choice::Deny | Choice::Discard => {
            Some(ToolResult::error(format!("The operator denied this call.{note}")))
        }
        Choice::Done => Some(ToolResult::ok(format!(
            "The operator confirmed that this call was done. Its output was lost in a crash.{note}"
        ))),
    }
}
