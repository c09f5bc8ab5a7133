//! Markdown that starts with YAML between two `---` lines.

use super::{ConfigError, Node};

/// Gives the front matter, if there is any, and the body. The front matter keeps its opening
/// line, which YAML accepts, so that line numbers in errors are those of the file.
pub fn split_front_matter(source: &str) -> Result<(Option<&str>, &str), &'static str> {
    let mut offset = 0;
    let mut is_open = false;
    for line in source.split_inclusive('\n') {
        match line.trim_end() {
            "---" | "..." if is_open => {
                return Ok((Some(&source[..offset]), source[offset + line.len()..].trim()));
            }
            "---" => is_open = true,
            "" => {}
            _ if is_open => {}
            _ => break,
        }
        offset += line.len();
    }
    if is_open {
        Err("the front matter has no closing \"---\" line")
    } else {
        Ok((None, source.trim()))
    }
}

pub fn parse_front_matter(yaml: &str, file: &str) -> Result<Node, ConfigError> {
    Node::parse(yaml, file).or_else(|error| Node::parse(&quote_prose(yaml), file).or(Err(error)))
}

/// Other clients accept `description: Use when: asked` and `argument-hint: [a] [b]`. YAML does not.
pub(super) fn quote_prose(yaml: &str) -> String {
    let quoted = |line: &str| {
        let (key, value) = line.split_once(": ")?;
        let is_prose = matches!(key, "description" | "when_to_use")
            && !value.trim_start().starts_with(['"', '\'', '[', '{', '|', '>']);
        (is_prose || key == "argument-hint")
            .then(|| format!("{key}: '{}'", value.replace('\'', "''")))
    };
    yaml.lines().map(|line| quoted(line).unwrap_or_else(|| line.to_owned()) + "\n").collect()
}
