//! What a server offers. The last listing is saved, so that the next start need not wait for it.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rmcp::model::{ListToolsRequest, PaginatedRequestParams, ServerResult};
use rmcp::{Peer, RoleClient, ServiceError, model};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fault::McpFault;
use super::recipe::ServerRecipe;
use super::schema;
use crate::{blocking, lock};
use reyn_host::config::{read_text, write_private};
use reyn_protocol::{MCP_PREFIX, ToolSpec, text};

/// The longest tool name that providers take.
const NAME_CHARS: usize = 64;
const MOST_PAGES: usize = 64;
const DESCRIPTION_BYTES: usize = 2048;
const INSTRUCTIONS_BYTES: usize = 4096;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolListing {
    /// By name.
    pub tools: Vec<Arc<ListedTool>>,
    pub instructions: Option<String>,
    /// Whether the server speaks the protocol of before 2026.
    pub is_legacy: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct ListedTool {
    /// As the server knows it.
    pub name: String,
    /// As models and plans do.
    pub public_name: String,
    description: String,
    parameters: Value,
    pub is_read_only: bool,
}

impl ToolListing {
    pub async fn ask(peer: &Peer<RoleClient>, recipe: &ServerRecipe) -> Result<Self, McpFault> {
        let Some(info) = peer.peer_info() else { return Ok(Self::default()) };
        let mut tools = match info.capabilities.tools {
            Some(_) => all_tools(peer).await.map_err(|it| McpFault::of_listing(&it, recipe))?,
            None => Vec::new(),
        };
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        tools.dedup_by(|a, b| a.name == b.name);
        let instructions = info.instructions.as_deref().map(|it| recipe.without_tokens(it.trim()));
        let instructions = instructions.as_deref().filter(|it| !it.is_empty());
        Ok(Self {
            tools: tools.iter().map(|tool| Arc::new(ListedTool::of(&recipe.name, tool))).collect(),
            instructions: instructions.map(|it| text::abridge(it, INSTRUCTIONS_BYTES).into_owned()),
            is_legacy: info.protocol_version.has_initialize(),
        })
    }

    /// `None` also once the server's settings have changed.
    pub fn saved(recipe: &ServerRecipe) -> Option<Self> {
        let saved = read_text(Some(&file(recipe)).filter(|file| file.is_file())?).ok()?;
        let (settings, listing): (String, Self) = serde_json::from_str(&saved).ok()?;
        (settings == recipe.fingerprint).then_some(listing)
    }

    pub async fn save(self: Arc<Self>, recipe: Arc<ServerRecipe>) {
        self.save_unless(recipe, |this, saved| this == saved).await;
    }

    /// Notes that the server has been waited for in vain.
    pub async fn save_none(recipe: Arc<ServerRecipe>) {
        Arc::<Self>::default().save_unless(recipe, |_, _| true).await;
    }

    /// A failure costs only a short wait at the next start.
    async fn save_unless(
        self: Arc<Self>,
        recipe: Arc<ServerRecipe>,
        stays: fn(&Self, &Self) -> bool,
    ) {
        static SAVING: Mutex<()> = Mutex::new(());
        let save = move || {
            let _saving = lock(&SAVING);
            if Self::saved(&recipe).is_some_and(|saved| stays(&self, &saved)) {
                return Ok(());
            }
            let saved = json!([recipe.fingerprint, self]).to_string();
            write_private(&file(&recipe), &saved).map_err(|error| error.to_string())
        };
        _ = blocking(save).await.inspect_err(|error| tracing::warn!("{error}"));
    }
}

/// rmcp's own refuses the whole list if one tool has no `inputSchema`, as some that take nothing lack.
async fn all_tools(peer: &Peer<RoleClient>) -> Result<Vec<model::Tool>, ServiceError> {
    let mut tools = Vec::new();
    let mut cursor = None;
    for _ in 0..MOST_PAGES {
        let params = PaginatedRequestParams::default().with_cursor(cursor);
        let page = match peer.send_request(ListToolsRequest::with_param(params).into()).await? {
            ServerResult::ListToolsResult(page) => page,
            ServerResult::CustomResult(model::CustomResult(mut page)) => {
                let listed = page.get_mut("tools").and_then(Value::as_array_mut);
                for tool in listed.into_iter().flatten().filter_map(Value::as_object_mut) {
                    if !tool.get("inputSchema").is_some_and(Value::is_object) {
                        tool.insert("inputSchema".into(), json!({}));
                    }
                }
                serde_json::from_value(page).map_err(|_| ServiceError::UnexpectedResponse)?
            }
            _ => return Err(ServiceError::UnexpectedResponse),
        };
        tools.extend(page.tools);
        cursor = page.next_cursor.filter(|next| !next.is_empty());
        if cursor.is_none() {
            return Ok(tools);
        }
    }
    Err(ServiceError::ListPaginationExceeded { max_pages: MOST_PAGES })
}

/// Not in a cache folder, to which commands may write: what it holds goes to the model.
fn file(recipe: &ServerRecipe) -> PathBuf {
    let root = recipe.project.root();
    let key = [root.as_os_str().as_bytes(), recipe.name.as_bytes()].join(&0);
    recipe.folder.join("tools").join(text::fingerprint(&key))
}

impl ListedTool {
    fn of(server: &str, tool: &model::Tool) -> Self {
        // Some providers refuse an empty description.
        let mut given = tool.description.as_deref().into_iter().chain(tool.title.as_deref());
        let about = given.find(|it| !it.trim().is_empty()).unwrap_or(&tool.name);
        Self {
            name: tool.name.to_string(),
            public_name: public_name(server, &tool.name),
            description: text::abridge(about, DESCRIPTION_BYTES).into_owned(),
            parameters: schema::parameters(&tool.input_schema),
            is_read_only: tool.annotations.as_ref().and_then(|it| it.read_only_hint) == Some(true),
        }
    }

    pub fn spec(&self) -> ToolSpec {
        ToolSpec {
            name: self.public_name.clone(),
            description: self.description.clone(),
            parameters: self.parameters.clone(),
        }
    }
}

/// What the public names of all a server's tools start with.
pub fn prefix(server: &str) -> String {
    safe(&format!("{MCP_PREFIX}{server}__"))
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Leaves room for a hash.
fn safe(name: &str) -> String {
    name.chars().map(|c| if is_allowed(c) { c } else { '_' }).take(NAME_CHARS - 9).collect()
}

/// A name that had to be changed ends in a hash, so that two tools never share a name or a grant.
fn public_name(server: &str, tool: &str) -> String {
    let plain = format!("{MCP_PREFIX}{server}__{tool}");
    let is_ambiguous = server.contains("__") || server.ends_with('_');
    if plain.len() <= NAME_CHARS && plain.chars().all(is_allowed) && !is_ambiguous {
        return plain;
    }
    let hash = text::fingerprint(json!([server, tool]).to_string().as_bytes());
    format!("{}_{}", safe(&plain), &hash[..8])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fit_providers_and_stay_apart() {
        assert_eq!(public_name("files", "get-sum"), "mcp__files__get-sum");
        assert_ne!(public_name("s", "a.b"), public_name("s", "a_b"));
        assert_ne!(public_name("s__a", "b"), public_name("s", "a__b"));
        let long = public_name("日本", &"x.".repeat(64));
        assert!(long.len() == NAME_CHARS && long.is_ascii() && !long.contains('.'), "{long}");
    }
}
