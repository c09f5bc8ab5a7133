//! Puts requests to the built-in model, which knows nothing of the other models.

use std::sync::Arc;

use serde_json::{Map, Value, json};

pub use super::builtin::{Builtin, CONTEXT, Loaded};
use super::first_call::{call_schemas, read_call};
use super::{Labelling, Network, Request, Schema, Sink, ToolSpec, builtin};
use crate::config::Config;
use crate::protocol::ModelReply;

pub fn open(config: &Arc<Config>, loaded: &Arc<Loaded>) -> Builtin {
    Builtin::new(config, loaded, |launch| Network::of(launch).client())
}

pub async fn complete(
    builtin: &Builtin,
    model: &str,
    params: &Map<String, Value>,
    request: Request,
    sink: &Sink,
) -> Result<ModelReply, String> {
    let Request { messages, inputs, tools, schema, urgent, fixed, labelling, .. } = request;
    let request = builtin::Request {
        messages,
        inputs,
        tools: (!tools.is_empty()).then(|| offered(tools)),
        schema: schema.map(|Schema { name, schema }| builtin::Schema { name, schema }),
        urgent,
        fixed,
        labelling: labelling.map(|Labelling { text, least_confidence }| builtin::Labelling {
            text,
            least_confidence,
        }),
    };
    builtin.complete(model, params, request, sink).await
}

fn offered(tools: Vec<ToolSpec>) -> builtin::Tools {
    builtin::Tools {
        descriptions: json!(tools),
        call_schemas: call_schemas(&tools),
        read_call: Arc::new(move |json| read_call(json, &tools)),
    }
}
