//! The built-in tools as a model sees them. Each word is sent with every call, so they are few.

use serde_json::{Map, Value, json};

use crate::llm::ToolSpec;

/// A name, a JSON type and a description. A name that ends in `?` is optional.
type Parameter = (&'static str, &'static str, &'static str);

/// Told that a path is "relative to the project", a small model makes up the project's own path.
const PATH: Parameter = ("path", "string", "File name, such as README.md or src/app.py");
const FOLDER: Parameter = ("path?", "string", "Folder name, such as docs; default .");

const TOOLS: &[(&str, &str, &[Parameter])] = &[
    (
        "read_file",
        "Read a text file.",
        &[PATH, ("offset?", "integer", "First line, from 1"), ("limit?", "integer", "Most lines")],
    ),
    ("list_dir", "List a folder.", &[FOLDER]),
    ("glob", "Find files by name.", &[("pattern", "string", "Such as src/**/*.rs"), FOLDER]),
    (
        "grep",
        "Search the text of files.",
        &[
            ("pattern", "string", "Regular expression"),
            ("path?", "string", "File or folder; default ."),
            ("glob?", "string", "Only files like this, such as *.md"),
        ],
    ),
    (
        "write_file",
        "Create a file, or replace all of it.",
        &[PATH, ("content", "string", "The whole text")],
    ),
    (
        "edit_file",
        "Replace exact text in a file.",
        &[
            PATH,
            ("old_string", "string", "Text that occurs once"),
            ("new_string", "string", "Its replacement"),
            ("replace_all?", "boolean", "Replace every occurrence"),
        ],
    ),
    (
        "shell",
        "Run a shell command in the project folder.",
        &[("command", "string", "It gets no input, and its background jobs end with it")],
    ),
    ("web_search", "Search the web.", &[("query", "string", "What to look for")]),
    ("web_fetch", "Read a web page.", &[("url", "string", "An http or https address")]),
];

pub fn built_in() -> impl Iterator<Item = ToolSpec> {
    TOOLS.iter().map(|&(name, description, parameters)| ToolSpec {
        name: name.to_owned(),
        description: description.to_owned(),
        parameters: schema(parameters),
    })
}

/// `read_file takes path, offset (optional), limit (optional)`.
pub fn usage(tool: &str) -> String {
    let parameters = TOOLS.iter().filter(|(name, ..)| *name == tool).flat_map(|tool| tool.2);
    let names: Vec<_> = parameters.map(|(name, ..)| name.replace('?', " (optional)")).collect();
    format!("{tool} takes {}", names.join(", "))
}

fn schema(parameters: &[Parameter]) -> Value {
    let property = |&(name, kind, about): &Parameter| {
        (name.trim_end_matches('?').to_owned(), json!({"type": kind, "description": about}))
    };
    let properties: Map<_, _> = parameters.iter().map(property).collect();
    let required: Vec<_> = parameters.iter().map(|p| p.0).filter(|n| !n.ends_with('?')).collect();
    json!({"type": "object", "properties": properties, "required": required})
}
