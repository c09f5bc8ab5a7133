//! Markdown that starts with YAML between two `---` lines.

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
