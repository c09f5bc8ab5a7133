//! What bash is given before a script. It parses that for every item, so it gets only the
//! definitions in `assets/strict.bash` that the script needs.

use std::collections::HashSet;
use std::sync::LazyLock;

/// A function, a variable or a command of that file, on one line.
struct Statement {
    /// `None` for a command, which every script gets.
    defines: Option<&'static str>,
    text: String,
}

static STATEMENTS: LazyLock<Vec<Statement>> = LazyLock::new(|| {
    let mut statements: Vec<Statement> = Vec::new();
    for line in include_str!("../assets/strict.bash").lines() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        if let Some(last) = statements.last_mut()
            && line.starts_with([' ', '}'])
        {
            last.text.push(' ');
            last.text.push_str(line.trim_start());
        } else {
            let defines =
                words_of(line).next().filter(|name| line[name.len()..].starts_with(['(', '=']));
            statements.push(Statement { defines, text: line.to_owned() });
        }
    }
    statements
});

fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

pub fn preamble_for(script: &str) -> String {
    let mut named: HashSet<&str> = words_of(script).collect();
    loop {
        let needed: Vec<&str> = STATEMENTS
            .iter()
            .filter(|statement| statement.defines.is_none_or(|name| named.contains(name)))
            .map(|statement| statement.text.as_str())
            .collect();
        let count = named.len();
        named.extend(needed.iter().flat_map(|text| words_of(text)));
        if named.len() == count {
            return needed.join(" ");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_gets_what_it_names_and_what_that_names() {
        let plain = preamble_for("test -f out");
        assert!(plain.len() < 1300 && plain.contains("_reyn_say()"), "{plain}");
        assert!(preamble_for("wait").contains("_reyn_collect()"));
    }
}
