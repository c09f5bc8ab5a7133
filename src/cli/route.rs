//! `reyn route`: the router's decision for one message, with nothing recorded or started.

use std::sync::Arc;

use super::{Failure, Output};
use crate::engine::router::{self, RouteError};
use crate::engine::{Context, Unrecorded, direct_reply};
use crate::protocol::{AgentName, Text};

pub async fn print(
    context: &Arc<Context>,
    agent: AgentName,
    message: Text,
    output: Output,
) -> Result<(), Failure> {
    let request = context.routing_request(&agent, message.clone()).await?;
    super::output::warn(&context.take_problems());
    let routed = router::route(&mut Unrecorded(context), &request, &context.config.settings).await;
    let mut decision = routed.map_err(|error| match error {
        RouteError::Call(error) => Failure::Failed(error.to_string()),
        RouteError::Invalid(error) => Failure::Failed(error),
    })?;
    if decision.is_direct() && decision.reply_text.is_none() {
        let reply = direct_reply(context, agent, message, decision.clone()).await;
        decision.reply_text = reply.map_err(|error| Failure::Failed(error.to_string()))?;
    }
    let readable = serde_json::to_string_pretty(&decision).map_err(std::io::Error::from)?;
    Ok(output.item(&decision, &readable)?)
}
