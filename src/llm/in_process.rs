//! Puts requests to the built-in model, which knows nothing of the other models.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::first_call::{call_schemas, read_call};
use super::{Labelling, Request, Schema};
use crate::local;
pub use crate::local::{Builtin, CONTEXT, Loaded};
use crate::protocol::{ModelReply, Sink, ToolSpec};

pub async fn complete(
    builtin: &Builtin,
    model: &str,
    params: &Map<String, Value>,
    request: Request,
    sink: &Sink,
) -> Result<ModelReply, String> {
    let Request { messages, inputs, tools, schema, urgent, fixed, labelling, .. } = request;
    let request = local::Request {
        messages,
        inputs,
        tools: (!tools.is_empty()).then(|| offered(tools)),
        schema: schema.map(|Schema { name, schema }| local::Schema { name, schema }),
        urgent,
        fixed,
        labelling: labelling.map(|Labelling { text, least_confidence }| local::Labelling {
            text,
            least_confidence,
        }),
    };
    builtin.complete(model, params, request, sink).await
}

fn offered(tools: Vec<ToolSpec>) -> local::Tools {
    local::Tools {
        descriptions: json!(tools),
        call_schemas: call_schemas(&tools),
        read_call: Arc::new(move |json| read_call(json, &tools)),
    }
}
