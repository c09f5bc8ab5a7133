//! The keys that `reyn mcp add` was given for a project's server. `.mcp.json` is often committed, so
//! it names a variable for each, and the values are kept among the user's own files.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use serde_json::Value as Json;
use url::Url;

use crate::config::secrets::holds_secret;
use crate::config::{Project, User, cannot, read_text, write_private};
use reyn_protocol::text::fingerprint;

/// Each value, by the name of the variable that stands for it.
pub type SavedKeys = BTreeMap<String, String>;

fn file(user: &User, project: &Project, server: &str) -> PathBuf {
    user.project_dir(project).join("mcp-keys").join(fingerprint(server.as_bytes()))
}

pub fn read(user: &User, project: &Project, server: &str) -> SavedKeys {
    let saved = read_text(&file(user, project, server)).unwrap_or_default();
    serde_json::from_str(&saved).unwrap_or_default()
}

/// With no `keys`, it deletes those that were saved.
pub fn write(user: &User, project: &Project, server: &str, keys: &SavedKeys) -> io::Result<()> {
    let path = file(user, project, server);
    if !keys.is_empty() {
        write_private(&path, &serde_json::to_string(keys)?)
    } else if path.exists() {
        fs::remove_file(&path).map_err(cannot("remove", &path))
    } else {
        Ok(())
    }
}

/// Puts a variable in the place of each value of `server` that may be a key.
pub fn take_out(name: &str, server: &mut Json) -> SavedKeys {
    let mut keys = SavedKeys::new();
    let mut take = |label: &str, value: &mut Json, variable: String| {
        if let Some(text) = value.as_str().filter(|text| may_hold_key(label, text)) {
            keys.insert(variable.clone(), text.to_owned());
            *value = format!("${{{variable}}}").into();
        }
    };
    let variable_for = |part: &str| {
        format!("{name}_{part}").to_uppercase().replace(|c: char| !c.is_alphanumeric(), "_")
    };
    for (key, value) in server.as_object_mut().into_iter().flatten() {
        match (key.as_str(), value) {
            ("env", Json::Object(variables)) => {
                for (variable, value) in variables {
                    take(variable, value, variable.clone());
                }
            }
            ("headers", Json::Object(headers)) => {
                for (header, value) in headers {
                    take(header, value, variable_for(header));
                }
            }
            ("args", Json::Array(arguments)) => {
                let mut option = String::new();
                for (number, value) in (1..).zip(arguments) {
                    let argument = value.as_str().unwrap_or_default().to_owned();
                    take(&option, value, variable_for(&format!("arg{number}")));
                    option = if argument.starts_with('-') { argument } else { String::new() };
                }
            }
            ("url", value) => take("", value, variable_for("url")),
            _ => {}
        }
    }
    keys
}

/// It errs on the side of keeping a value private, which costs only that others must set it.
fn may_hold_key(label: &str, value: &str) -> bool {
    let is_random = |part: &str| {
        part.len() >= 20
            && part.contains(|c: char| c.is_ascii_digit())
            && part.contains(|c: char| c.is_ascii_alphabetic())
    };
    let is_named_so = |name: &str| {
        let name = name.to_ascii_lowercase();
        name.ends_with("key") || holds_secret(&name, "any-value")
    };
    let has_secret_option = value
        .split_once(['=', ':'])
        .is_some_and(|(name, rest)| is_named_so(name) && !rest.is_empty());
    let has_secret_query =
        Url::parse(value).is_ok_and(|url| url.query_pairs().any(|(name, _)| is_named_so(&name)));
    let is_given_here = !value.is_empty() && !value.contains("${");
    is_given_here
        && ((is_named_so(label) && !value.starts_with('-') && !label.contains('='))
            || holds_secret(label, value)
            || has_secret_option
            || has_secret_query
            || value.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random))
}
