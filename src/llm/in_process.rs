//! Puts requests to the built-in model, which knows nothing of the other models.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::first_call::{call_schemas, read_call};
use super::{Labelling, ReplySchema, Request};
pub use reyn_local::{Builtin, CONTEXT, Loaded};
use reyn_protocol::{ModelReply, Sink, ToolSpec};

pub async fn complete(
    builtin: &Builtin,
    model: &str,
    params: &Map<String, Value>,
    request: Request,
    sink: &Sink,
) -> Result<ModelReply, String> {
    let Request { messages, inputs, tools, schema, urgent, fixed, labelling, .. } = request;
    let request = reyn_local::Request {
        messages,
        inputs,
        tools: (!tools.is_empty()).then(|| offered(tools)),
        schema: schema.map(|ReplySchema { name, schema }| reyn_local::Schema { name, schema }),
        urgent,
        fixed,
        labelling: labelling.map(|Labelling { text, least_confidence }| reyn_local::Labelling {
            text,
            least_confidence,
        }),
    };
    builtin.complete(model, params, request, sink).await
}

fn offered(tools: Vec<ToolSpec>) -> reyn_local::Tools {
    reyn_local::Tools {
        descriptions: json!(tools),
        call_schemas: call_schemas(&tools),
        read_call: Arc::new(move |json| read_call(json, &tools)),
    }
}
