//! A command's output as a terminal would leave it, without the codes that drew it.

use std::sync::LazyLock;

use regex::Regex;

pub fn plain(printed: &str) -> String {
    let mut text = String::with_capacity(printed.len());
    // Line by line, so that a code that is never closed cannot swallow the rest.
    for line in printed.split_inclusive('\n') {
        let (body, end) = line.split_at(line.trim_end_matches('\n').len());
        if body.contains(|c: char| c.is_ascii_control() && c != '\t') {
            text.extend([&last_state(body), end]);
        } else {
            text.push_str(line);
        }
    }
    text
}

/// A progress bar goes back to the start of its line, and a manual page strikes letters twice.
fn last_state(line: &str) -> String {
    static STRUCK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[^\x08]\x08").expect("a valid pattern"));
    // Zero bytes part names, as from `find -print0`.
    let line = line.replace('\0', "␀").replace("\x1b[G", "\r").replace("\x1b[1G", "\r");
    let line = STRUCK.replace_all(&line, "");
    let mut states = line.rsplit('\r').map(|state| anstream::adapter::strip_str(state).to_string());
    states.find(|state| !state.is_empty()).unwrap_or_default()
}
