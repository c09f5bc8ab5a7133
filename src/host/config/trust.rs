//! What a project's files may not do until the user trusts them.
//!
//! Each rule compares with the user's own settings, so a project may always tighten them.

use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::document::{Node, retain_mut};
use super::{Permission, ResumePolicy, variables};
use reyn_protocol::text::fingerprint;

/// One thing that a project's file asks for.
pub struct TrustRequest {
    /// What the user is shown.
    pub line: String,
    /// Changes whenever the request does, but not when it only moves within its file.
    pub fingerprint: String,
}

/// Removes from `layer` whatever needs trust, given the user's `own` settings. What they put there
/// themselves does not, which `is_adopted` tells from its fingerprint.
pub fn withhold(
    layer: &mut Node,
    file: &str,
    own: &Node,
    is_adopted: impl Fn(&str) -> bool,
) -> Vec<TrustRequest> {
    let mut requests = Vec::new();
    sift(layer, &[], own, &mut |path, node, purpose| {
        let (key, mut value) = (path.join("."), node.to_json());
        let fingerprint = fingerprint_of(path, node);
        if is_adopted(&fingerprint) {
            return true;
        }
        hide_keys(&key, &mut value);
        let line =
            format!("{purpose}: {} = {value} ({file}:{})", key.escape_debug(), node.place.line);
        requests.push(TrustRequest { line, fingerprint });
        false
    });
    requests
}

pub fn fingerprint_of(path: &[&str], node: &Node) -> String {
    fingerprint(Json::from_iter([Json::from(path), node.to_json()]).to_string().as_bytes())
}

fn sift(
    node: &mut Node,
    path: &[&str],
    own: &Node,
    keeps: &mut impl FnMut(&[&str], &Node, &str) -> bool,
) {
    let Some(entries) = node.entries_mut() else { return };
    retain_mut(entries, |key, child| {
        let path = [path, &[key]].concat();
        if let Some(purpose) = purpose(&path, child, own) {
            return keeps(&path, child, purpose);
        }
        sift(child, &path, own, keeps);
        true
    });
}

/// Why setting `path` to `node` needs trust, if it does.
fn purpose(path: &[&str], node: &Node, settings: &Node) -> Option<&'static str> {
    let own = settings.get(path);
    let limits_dollars = ["plan_dollars", "day_dollars"]
        .iter()
        .any(|key| settings.get(&["limits", key]).is_some_and(|limit| !limit.is_null()));
    let model = node.get(&["model"]).unwrap_or(node).text().unwrap_or_default().trim();
    let fallback = node.get(&["fallback"]).and_then(Node::text);
    let downloads = |model: &str| model.trim().to_ascii_lowercase().starts_with("builtin/");
    let has = |key| node.get(&[key]).is_some();
    let names_model = node.text().is_some() || has("model") || has("fallback");
    let is_changed = || own.map(Node::to_json) != Some(node.to_json());
    // A model is withheld whole, as its name alone would go to another server.
    let is_whole = node.entries().is_none() || matches!(path, ["models", _]);
    Some(match path {
        ["mcp", "servers", _] => "start an MCP server",
        ["runners", _] => "choose where commands run",
        ["notify", "command"] => "run a command when work ends or waits",
        ["models", _] if has("api_base") => "set an endpoint",
        // A gateway may take its upstream address from a header or a parameter.
        ["models", _] if has("api_key") || has("headers") || has("params") => {
            "change model requests"
        }
        ["model"] | ["models", _] if downloads(model) || fallback.is_some_and(downloads) => {
            "download a model"
        }
        // The prompt could leave the server that the user chose, and be paid for with their key.
        ["model"] | ["models", _] if names_model && is_changed() => "choose a model",
        ["models", _] if limits_dollars => "change what a dollar limit counts",
        ["catalogue", "url"] if limits_dollars || !node.is_null() => "set the catalogue of models",
        ["web", "search", _] => "set the search endpoint",
        _ if is_whole && variables::reads_any(node) => "read an environment variable",
        ["permissions", _] if read::<Permission>(node)?.is_looser_than(read(own?)?) => {
            "loosen a permission"
        }
        ["permissions", "commands", "allow"] if adds_to(own, node)? => "run commands unasked",
        ["sandbox", "write"] if adds_to(own, node)? => "let commands write outside the project",
        ["plan", "review"] if !read::<bool>(node)? && read(own?)? => "start plans without review",
        ["plan", "trial_over"] if read::<f64>(node)? > read(own?)? => "run items without a trial",
        ["plan_resume", "default"]
            if read::<ResumePolicy>(node)? == ResumePolicy::Discard && is_changed() =>
        {
            "discard plans after a crash"
        }
        ["web", "allow_hosts"] if adds_to(own, node)? => "reach private hosts",
        ["shell", "pass_env"] if adds_to(own, node)? => "give commands hidden variables",
        [
            "limits",
            "plan_tokens" | "plan_dollars" | "day_tokens" | "day_dollars" | "repeated_calls",
        ] => {
            let limit = |node| Some(read::<Option<f64>>(node)?.unwrap_or(f64::INFINITY));
            return (limit(node)? > limit(own?).unwrap_or(0.0)).then_some("raise a spending limit");
        }
        ["undo", "caches"] if is_changed() => "narrow what undo records",
        ["undo", _] if read::<f64>(node)? < read(own?)? => "narrow what undo records",
        ["isolate", "share"] if is_changed() => "change what isolated work records",
        ["keys", _] => "rebind a key",
        _ => return None,
    })
}

fn adds_to(own: Option<&Node>, list: &Node) -> Option<bool> {
    let own: Vec<String> = own.and_then(read).unwrap_or_default();
    Some(read::<Vec<String>>(list)?.iter().any(|item| !own.contains(item)))
}

/// A value that cannot be read stays in the layer, and is refused with its line later.
fn read<T: DeserializeOwned>(node: &Node) -> Option<T> {
    node.read(&mut Vec::new()).ok()
}

/// Requests are printed and logged, and a key that is written out in the file must not be.
fn hide_keys(key: &str, value: &mut Json) {
    let name = key.rsplit('.').next().unwrap_or(key).to_ascii_lowercase();
    let is_secret = ["key", "token", "secret", "password", "authorization"]
        .iter()
        .any(|end| name.ends_with(end));
    match value {
        Json::String(text) if is_secret && !text.contains("${") => "(hidden)".clone_into(text),
        Json::Object(entries) => {
            for (key, value) in entries.iter_mut() {
                hide_keys(key, value);
            }
        }
        _ => {}
    }
}
