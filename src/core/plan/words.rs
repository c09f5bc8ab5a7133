//! What can be read off an expression's source, which minijinja does not tell.

use std::sync::LazyLock;

use regex::{Captures, Regex};

const STRING: &str = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"#;
const STAND_IN: &str = "_key";

/// It matches a string as well, so that `pattern` is never found inside one.
fn outside_strings(pattern: &str) -> Regex {
    Regex::new(&format!("{pattern}|{STRING}")).expect("a valid pattern")
}

/// A source in which `steps["a-b"]` and `params["a"]` are written with a dot.
pub struct Dotted {
    pub source: String,
    keys: Vec<String>,
}

impl Dotted {
    pub fn restore(&self, name: &str) -> String {
        let key = |part: &str| self.keys.get(part.strip_prefix(STAND_IN)?.parse::<usize>().ok()?);
        name.split('.')
            .map(|part| key(part).map_or(part, String::as_str))
            .collect::<Vec<_>>()
            .join(".")
    }
}

pub fn dotted(source: &str) -> Option<Dotted> {
    static SUBSCRIPT: LazyLock<Regex> =
        LazyLock::new(|| outside_strings(r#"\b(steps|params)\s*\[\s*["']([^"'.\\]+)["']\s*\]"#));
    let mut keys = Vec::new();
    let with_dot = |found: &Captures| match found.get(2) {
        Some(key) => {
            keys.push(key.as_str().to_owned());
            format!("{}.{STAND_IN}{}", &found[1], keys.len() - 1)
        }
        None => found[0].to_owned(),
    };
    let source =
        source.contains('[').then(|| SUBSCRIPT.replace_all(source, with_dot).into_owned())?;
    (!keys.is_empty()).then_some(Dotted { source, keys })
}

/// With a plain subscript for each slice, if there is one: minijinja names nothing that is sliced.
pub fn unsliced(source: &str) -> Option<String> {
    static MARK: LazyLock<Regex> = LazyLock::new(|| outside_strings(r"[\[\](){}:]"));
    let mut open = Vec::new();
    let replace = |found: &Captures| {
        match &found[0] {
            ":" if open.last() == Some(&true) => {
                let at = found.get_match().start();
                let lacks_left = source[..at].trim_end().ends_with(['[', ':']);
                let lacks_right = source[at + 1..].trim_start().starts_with(']');
                let zero = |lacks| if lacks { "0" } else { "" };
                return format!("{} or {}", zero(lacks_left), zero(lacks_right));
            }
            mark @ ("[" | "(" | "{") => open.push(mark == "["),
            "]" | ")" | "}" => drop(open.pop()),
            _ => {}
        }
        found[0].to_owned()
    };
    let unsliced = source.contains(':').then(|| MARK.replace_all(source, replace))?;
    (unsliced != source).then(|| unsliced.into_owned())
}

/// The sides of each comparison that has only a number or a name on either. A name may be followed by
/// what leaves text as text.
pub fn comparisons(source: &str) -> Vec<[&str; 2]> {
    static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
        let name = format!(r"(?:steps|params|item)\b(?:\.\w+|\[(?:{STRING}|-?\d+)\])*");
        let side = format!(r"({name}(?:\s*\|\s*(?:trim|first|last)\b)*|\d[\d.]*)");
        // What comes before or after may make something else of a side.
        outside_strings(&format!(r"(\.|~\s*)?\b{side}\s*(?:[<>]=?|[=!]=)\s*-?{side}(\s*[|\[(~])?"))
    });
    let found = COMPARISON.captures_iter(source);
    let plain = found.filter(|found| found.get(1).or(found.get(4)).is_none());
    plain.filter_map(|found| Some([found.get(2)?.as_str(), found.get(3)?.as_str()])).collect()
}

/// With a call of `function` for each comparison, if there is one: `a < b` becomes
/// `function(a, "<", b)`. An operand reaches as far as the next bracket or word that binds less tightly.
pub fn comparing_through(function: &str, source: &str) -> Option<String> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        // After a dot, a bar or `is`, any word is a name.
        let name = r"(?:[.|]\s*|is\s+(?:not\s+)?)\w+";
        outside_strings(&format!(r"{name}|not\s+in\b|\w+|[<>=!]=|[<>=,:()\[\]{{}}]"))
    });
    let mut rewritten = String::new();
    // Where the operand at hand starts, or `None` in a comparison that has begun.
    let mut start = Some(0);
    let mut outer_starts = Vec::new();
    let mut copied = 0;
    for found in TOKEN.find_iter(source) {
        rewritten.push_str(&source[copied..found.start()]);
        copied = found.end();
        let is_not_in = found.as_str().split_whitespace().eq(["not", "in"]);
        match if is_not_in { "not in" } else { found.as_str() } {
            operator @ ("<" | "<=" | ">" | ">=" | "==" | "!=" | "in" | "not in") => {
                if let Some(at) = start.take() {
                    rewritten.insert_str(at, &format!(" {function}("));
                }
                rewritten.extend([", \"", operator, "\", "]);
            }
            opening @ ("(" | "[" | "{") => {
                rewritten.push_str(opening);
                outer_starts.push(start.replace(rewritten.len()));
            }
            closing @ (")" | "]" | "}") => {
                rewritten.extend([end_of_call(start), closing]);
                start = outer_starts.pop()?;
            }
            looser @ ("and" | "or" | "not" | "if" | "else" | "," | ":" | "=") => {
                rewritten.extend([end_of_call(start), looser]);
                start = Some(rewritten.len());
            }
            other => rewritten.push_str(other),
        }
    }
    rewritten.extend([&source[copied..], end_of_call(start)]);
    (rewritten != source).then_some(rewritten)
}

fn end_of_call(operand_start: Option<usize>) -> &'static str {
    if operand_start.is_none() { ") " } else { "" }
}

/// Whether it is a name with only fields and positions after it, as in `steps["a"].output[0].id`.
pub fn is_path(source: &str) -> bool {
    static PATH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r"^\w+(?:\.\w+|\[\s*(?:{STRING}|-?\d+)\s*\])*$"))
            .expect("a valid pattern")
    });
    PATH.is_match(source)
}

pub fn is_name(source: &str) -> bool {
    let dotted = dotted(source).map(|dotted| dotted.source);
    dotted.as_deref().unwrap_or(source).chars().all(|c| c.is_alphanumeric() || "._".contains(c))
}

/// With `/` for each `*` that multiplies, if there is one.
pub fn dividing(source: &str) -> Option<String> {
    static STAR: LazyLock<Regex> = LazyLock::new(|| outside_strings(r"\*+"));
    let divide = |found: &Captures| if &found[0] == "*" { "/" } else { &found[0] }.to_owned();
    let divided = source.contains('*').then(|| STAR.replace_all(source, divide))?;
    (divided != source).then(|| divided.into_owned())
}

/// `filter` or `test`, and its name.
pub fn filters_and_tests(source: &str) -> Vec<(&'static str, &str)> {
    static USE: LazyLock<Regex> =
        LazyLock::new(|| outside_strings(r"\|\s*(\w+)|(?:^|[^.\w])is\s+(?:not\s+)?(\w+)"));
    if !(source.contains('|') || source.contains("is")) {
        return Vec::new();
    }
    let uses = USE
        .captures_iter(source)
        .flat_map(|found| [("filter", found.get(1)), ("test", found.get(2))]);
    uses.filter_map(|(kind, name)| Some((kind, name?.as_str()))).collect()
}
