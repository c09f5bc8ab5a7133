//! A glob as models write it. `[id]` may be a class or a folder's name, so every reading counts.

use std::path::Path;
use std::sync::LazyLock;

use globset::{Glob, GlobBuilder, GlobSet};
use regex::{Captures, Regex};

use reyn_protocol::text::composed;

pub struct Pattern {
    text: String,
    exact: GlobSet,
    /// At any depth, in any case, and with whatever is in a folder that matches.
    loose: GlobSet,
    is_negated: bool,
}

impl Pattern {
    /// With `is_bare`, a pattern that has no folder matches at any depth.
    pub fn new(given: &str, is_bare: bool) -> Self {
        let text = composed(given);
        let negated = text.strip_prefix('!').filter(|rest| !rest.starts_with('('));
        let (mut exact, mut loose) = (GlobSet::builder(), GlobSet::builder());
        for reading in readings(negated.unwrap_or(&text)) {
            let name = reading.trim_end_matches('/');
            let last = name.rsplit('/').next().unwrap_or(name);
            let is_file = name == reading;
            let is_folder = !is_file || !last.contains('*') || negated.is_some();
            let depth = if is_bare && !name.contains('/') { "**/" } else { "" };
            let near = [format!("{depth}{name}"), format!("{depth}{name}/**")];
            let near = &near[usize::from(!is_file)..=usize::from(is_folder)];
            for glob in near.iter().flat_map(|text| glob(text, false)) {
                exact.add(glob);
            }
            let far = [format!("**/{name}"), format!("**/{name}/**")];
            for glob in far[usize::from(!is_file)..].iter().flat_map(|text| glob(text, true)) {
                loose.add(glob);
            }
        }
        let [exact, loose] = [exact, loose].map(|set| set.build().unwrap_or_default());
        Self { is_negated: negated.is_some(), text: text.into_owned(), exact, loose }
    }

    pub fn matches(&self, path: &Path, is_exact: bool) -> bool {
        let set = if is_exact { &self.exact } else { &self.loose };
        set.is_match(&*composed(&path.to_string_lossy())) != self.is_negated
    }

    pub fn names(&self, folder: &str) -> bool {
        !self.is_negated && self.text.split(['/', '{', ',', '}']).any(|part| part == folder)
    }

    /// Why finding nothing may not mean that nothing is there.
    pub fn fault(&self) -> Option<String> {
        static FOREIGN: LazyLock<Regex> = LazyLock::new(|| {
            let syntax = r"[!?+@]\(|\{\w+\.\.\w+\}|\[:\w+:\]|\\[\w*.]|^\^|\$$|\||(^|[/{,])\.\.?/|[{,]~?/|\s\*";
            Regex::new(syntax).expect("a valid pattern")
        });
        let cause = match glob(&self.text, false) {
            Err(error) => error.kind().to_string(),
            Ok(_) if self.exact.is_empty() => "it is too large".to_owned(),
            Ok(_) => format!("`{}` cannot stand there", FOREIGN.find(&self.text)?.as_str()),
        };
        Some(format!("the glob is not understood: {cause}. Use * ** ? [abc] and {{a,b}}, with /"))
    }
}

/// Whether it can only be a name.
pub fn is_plain(part: &str) -> bool {
    !part.contains(['*', '?', '[', '{', '\\', '!', '|', ','])
}

pub fn unescaped(text: &str) -> String {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\(.)").expect("a valid pattern"));
    ESCAPE.replace_all(text, "$1").into_owned()
}

fn glob(text: &str, ignores_case: bool) -> Result<Glob, globset::Error> {
    let mut glob = GlobBuilder::new(text);
    glob.literal_separator(true).empty_alternates(true).case_insensitive(ignores_case).build()
}

fn readings(text: &str) -> Vec<String> {
    static PARTS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
        [
            r"(^|[/{,])\*\*([^/,}])",
            r"[@+]?\(([^()]*\|[^()]*)\)",
            r"\\.|\[[^\[\]/]+\]",
            r"\\.|[\[\]{}]",
        ]
        .map(|part| Regex::new(part).expect("a valid pattern"))
    });
    let [stars, choice, class, bracket] = &*PARTS;
    let literal = |text: &str, signs: &[char]| {
        let escape = |found: &Captures| {
            format!("{}{}", if found[0].starts_with(signs) { "\\" } else { "" }, &found[0])
        };
        bracket.replace_all(text, escape).into_owned()
    };
    let either =
        |found: &Captures| format!("{{{},{}}}", &found[0], literal(&found[0], &['[', ']']));
    let plain = stars.replace_all(text, "${1}**/*${2}");
    let text = choice
        .replace_all(&plain, |found: &Captures| format!("{{{}}}", found[1].replace('|', ",")));
    let text = text.replace(", ", ",").replace("{./", "{").replace(",./", ",");
    let mut readings = vec![
        class.replace_all(&text, either).into_owned(),
        literal(&text, &['[', ']']),
        literal(&plain, &['[', ']', '{', '}']),
    ];
    // `*.rs,*.toml` is a list that lacks its braces.
    if !text.contains('{') && text.contains(',') {
        readings.extend(text.split(',').map(String::from));
    }
    readings.push(text);
    readings.dedup();
    readings
}
