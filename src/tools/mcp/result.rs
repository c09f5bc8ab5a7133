//! A call's result, as a model reads it.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::Value;

use crate::files::media_type;
use reyn_protocol::{Media, ToolResult, text};

pub fn convert(result: &CallToolResult, tool: &str) -> ToolResult {
    let structured = result.structured_content.as_ref().filter(|it| !repeats(it, result));
    let (mut structured, mut parts) = (structured.map(Value::to_string), Vec::new());
    let mut binary = |name: &str, mime: &str, data: &str| {
        // No model can read base64, and it would fill the context.
        if let Some(structured) = structured.as_mut().filter(|_| data.len() > 64) {
            *structured = structured.replace(data, "[see above]");
        }
        let (line, part) = decoded(name, mime, data);
        parts.extend(part);
        line
    };
    let block = |block: &ContentBlock| match block {
        ContentBlock::Text(content) => content.text.clone(),
        ContentBlock::Image(image) => binary(tool, &image.mime_type, &image.data),
        ContentBlock::Audio(audio) => binary(tool, &audio.mime_type, &audio.data),
        ContentBlock::ResourceLink(link) => format!("[resource {}: {}]", link.name, link.uri),
        ContentBlock::Resource(embedded) => match &embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text.clone(),
            ResourceContents::BlobResourceContents { uri, mime_type, blob, .. } => {
                binary(&text::one_line(uri, 200), mime_type.as_deref().unwrap_or("data"), blob)
            }
            _ => "[a resource of an unknown kind is left out]".to_owned(),
        },
        _ => "[a part of an unknown kind is left out]".to_owned(),
    };
    let mut lines: Vec<_> = result.content.iter().map(block).collect();
    lines.extend(structured);
    let output = if lines.is_empty() { "[no output]".to_owned() } else { lines.join("\n") };
    ToolResult { parts, is_error: result.is_error == Some(true), ..ToolResult::ok(output) }
}

/// The bytes decide what it is: a provider refuses a whole request over one mislabelled image.
fn decoded(name: &str, label: &str, data: &str) -> (String, Option<Media>) {
    let label = text::one_line(label, 80);
    let left_out = |why: &str| (format!("[{label} from {name} is left out: {why}]"), None);
    let bare: Vec<_> = data.bytes().filter(|it| !it.is_ascii_whitespace() && *it != b'=').collect();
    let Ok(bytes) = BASE64_STANDARD_NO_PAD.decode(bare) else {
        return left_out("it is not valid base64");
    };
    if let Some(mime) = media_type(&bytes) {
        let data = BASE64_STANDARD.encode(&bytes).into();
        let line = format!("[{mime} from {name} is attached: {} bytes]", bytes.len());
        return (line, Some(Media { name: name.to_owned(), mime: mime.to_owned(), data }));
    }
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => (text, None),
        _ => left_out("it is not text, a PDF, or an image that models take"),
    }
}

/// Servers are asked to give structured content as text too, and the SDKs wrap a plain value in an
/// object with one key.
fn repeats(structured: &Value, result: &CallToolResult) -> bool {
    let says = |value: &Value, block: &ContentBlock| match block {
        ContentBlock::Text(content) => {
            *value == content.text
                || serde_json::from_str::<Value>(&content.text).is_ok_and(|said| said == *value)
        }
        other => serde_json::to_value(other).is_ok_and(|other| other == *value),
    };
    let blocks = &result.content;
    let is_said = |value: &Value| {
        let one_each = |items: &Vec<Value>| {
            items.len() == blocks.len() && items.iter().zip(blocks).all(|(a, b)| says(a, b))
        };
        blocks.iter().any(|block| says(value, block))
            || (!blocks.is_empty() && value.as_array().is_some_and(one_each))
    };
    let only_value =
        structured.as_object().filter(|it| it.len() == 1).and_then(|it| it.values().next());
    is_said(structured) || only_value.is_some_and(is_said)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_image_goes_by_its_bytes_and_not_as_text_too() {
        let data = BASE64_STANDARD.encode([&b"\xff\xd8\xff"[..], &[0; 100]].concat());
        let image = |data: &str| json!({"type": "image", "mimeType": "image/png", "data": data});
        let result = json!({
            "content": [image(&data), image("not base64!")],
            "structuredContent": {"photo": data, "id": 7},
        });
        let result = convert(&serde_json::from_value(result).unwrap(), "tool");
        let photo = Media { name: "tool".into(), mime: "image/jpeg".into(), data: data.into() };
        assert_eq!(result.parts, [photo]);
        assert_eq!(
            result.output.lines().collect::<Vec<_>>(),
            [
                "[image/jpeg from tool is attached: 103 bytes]",
                "[image/png from tool is left out: it is not valid base64]",
                r#"{"photo":"[see above]","id":7}"#,
            ]
        );
    }
}
