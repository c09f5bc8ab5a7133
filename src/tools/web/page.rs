//! A response's bytes as text for a model: in whatever charset, and HTML as Markdown.

use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8};
use htmd::element_handler::{Element, Handlers};
use htmd::node::Node;
use htmd::{HtmlToMarkdown, options::Options};
use regex::Regex;
use url::Url;

use super::table::table;
use crate::Fallible;
use reyn_protocol::limits::RESULT_BYTES;

/// Past either of these a page loses its markup instead: a tree of it would take too much memory,
/// or overflow the stack of the converter, which recurses.
const MOST_TAGS: usize = 60_000;
const MOST_DEPTH: usize = 150;

const NOT_CONTENT: [&str; 9] =
    ["script", "style", "template", "svg", "iframe", "nav", "select", "button", "canvas"];

/// Finds the label in a `Content-Type`, a `<meta>` tag or an XML declaration.
static CHARSET: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?i)(?:(?:^[^<]*|<meta[^>]*)charset|<\?xml[^>]*encoding)\s*=\s*["']?([\w-]+)"#;
    Regex::new(pattern).expect("a valid pattern")
});

static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?is)<script\b.*?</script>|<style\b.*?</style>|<[a-z/!][^<>]*>")
        .expect("a valid pattern")
});

pub fn to_text(bytes: &[u8], content_type: &str, url: &Url) -> Fallible<String> {
    let kind = content_type.split(';').next().unwrap_or_default().trim().to_lowercase();
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(4096)]);
    let is_html = kind.contains("html") || (kind.is_empty() && start.trim_start().starts_with('<'));
    let declared = |text: &str| Encoding::for_label(CHARSET.captures(text)?[1].as_bytes());
    // A declaration that could be read as ASCII cannot truly be UTF-16.
    let inside = || declared(&start).filter(|_| is_html || kind.contains("xml"));
    let encoding = declared(content_type).or_else(|| inside().map(Encoding::output_encoding));
    let text = encoding.unwrap_or(UTF_8).decode(bytes).0;
    if text.contains('\0') || kind == "application/pdf" {
        return Err(format!("it is not text ({kind}, {} bytes)", bytes.len()));
    }
    let text = if is_html { markdown(&text, url) } else { text.into_owned() };
    if text.trim().is_empty() {
        return Err("the page has no text; it may need JavaScript".to_owned());
    }
    Ok(text)
}

pub fn without_tags(html: &str) -> String {
    const ENTITIES: [(&str, &str); 8] = [
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&quot;", "\""),
        ("&#39;", "'"),
        ("&#039;", "'"),
        ("&#x27;", "'"),
        ("&nbsp;", " "),
        ("&amp;", "&"),
    ];
    let text = MARKUP.replace_all(html, "").into_owned();
    ENTITIES.iter().fold(text, |text, (entity, plain)| text.replace(entity, plain))
}

fn markdown(html: &str, url: &Url) -> String {
    let base = url.clone();
    // Links are made absolute, so that the model can follow and cite them.
    let link = move |handlers: &dyn Handlers, element: &Element| {
        let label = handlers.walk_children(element.node, element.context).content;
        let href = element.node.attr("href").filter(|href| !href.starts_with('#'));
        let target = href.and_then(|href| base.join(&href).ok());
        Some(match target.filter(|url| url.scheme().starts_with("http")) {
            Some(url) if !label.trim().is_empty() => format!("[{}]({url})", label.trim()).into(),
            _ => label.into(),
        })
    };
    let image = |_: &dyn Handlers, element: &Element| Some((&*element.node.attr("alt")?).into());
    let converter = HtmlToMarkdown::builder()
        .options(Options { ul_bullet_spacing: 1, ol_number_spacing: 1, ..Options::default() })
        .skip_tags(NOT_CONTENT.into())
        .add_handler(vec!["a"], link)
        .add_handler(vec!["img"], image)
        .add_handler(vec!["table"], table)
        .build();
    let convert = || {
        let tree = converter.html_to_tree(html).ok().filter(|tree| is_shallow(tree.root()))?;
        converter.convert(tree).ok()
    };
    let tags = html.matches('<').count() - html.matches("</").count();
    let depth = depth_by_tags(html);
    // Each link may gain the page's address, and each line a mark for each list or quote around it.
    let growth = tags * url.as_str().len() + (tags + html.lines().count()) * depth.min(MOST_DEPTH);
    let is_small = tags <= MOST_TAGS
        && reopened(html) <= MOST_TAGS
        && depth <= 10 * MOST_DEPTH
        && growth <= RESULT_BYTES;
    is_small.then(convert).flatten().unwrap_or_else(|| without_tags(&html.replace("</", " </")))
}

/// About how many elements a parser adds: it opens each unclosed `<b>` and the like again in every
/// block that follows.
fn reopened(html: &str) -> usize {
    const STYLES: [&str; 13] = [
        "b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u",
    ];
    let (mut open, mut added) = ([0_usize; STYLES.len()], 0);
    for tag in MARKUP.find_iter(html).map(|tag| &tag.as_str()[1..]) {
        let name = tag.trim_start_matches('/').split(|c: char| !c.is_ascii_alphanumeric()).next();
        let style = STYLES.iter().position(|it| it.eq_ignore_ascii_case(name.unwrap_or_default()));
        match style {
            Some(at) if tag.starts_with('/') => open[at] = open[at].saturating_sub(1),
            Some(at) => open[at] += 1,
            // A few are usual, and cost little.
            None => added += open.iter().sum::<usize>().saturating_sub(4),
        }
    }
    added
}

/// About how deep its tree is. A parser takes time in proportion to that for each tag.
fn depth_by_tags(html: &str) -> usize {
    /// They have no end, or end with the next of their kind.
    const UNNESTED: &str = "a area base br col dd dt embed hr img input li link meta option p param rp rt source \
        tbody td th tr track wbr";
    let tags = MARKUP
        .find_iter(html)
        .map(|tag| &tag.as_str()[1..])
        .filter(|tag| !tag.ends_with("/>") && !tag.contains('<'));
    let depths = tags.scan(0_usize, |depth, tag| {
        let name =
            tag.trim_start_matches('/').split(|c: char| !c.is_ascii_alphanumeric()).next()?;
        if !(name.is_empty() || UNNESTED.split(' ').any(|it| it.eq_ignore_ascii_case(name))) {
            *depth = if tag.starts_with('/') { depth.saturating_sub(1) } else { *depth + 1 };
        }
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

fn is_shallow(root: Node<'_>) -> bool {
    let mut waiting = vec![(root, 0)];
    while let Some((node, depth)) = waiting.pop() {
        if depth > MOST_DEPTH {
            return false;
        }
        waiting.extend(node.next_sibling().map(|sibling| (sibling, depth)));
        waiting.extend(node.first_child().map(|child| (child, depth + 1)));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8], content_type: &str) -> Fallible<String> {
        to_text(bytes, content_type, &Url::parse("https://site.example/docs/a").unwrap())
    }

    #[test]
    fn html_becomes_markdown_with_absolute_links() {
        let html = "<h1>Hi</h1><script>x()</script><p>See <a href=b>this</a> <img src=c alt=cat>";
        let expected = "# Hi\n\nSee [this](https://site.example/docs/b) cat";
        assert_eq!(read(html.as_bytes(), "text/html").unwrap(), expected);
    }

    #[test]
    fn the_charset_comes_from_the_header_or_else_the_page() {
        let page = |label| {
            let html = format!("<meta charset='{label}'><p>日本語");
            encoding_rs::SHIFT_JIS.encode(&html).0.into_owned()
        };
        assert_eq!(read(&page("Shift_JIS"), "text/html").unwrap(), "日本語");
        assert_eq!(read(&page("utf-8"), "Text/HTML; Charset=\"shift_jis\"").unwrap(), "日本語");
        assert_eq!(read(b"caf\xe9", "text/plain;charset=iso-8859-1").unwrap(), "café");
    }

    #[test]
    fn a_page_of_any_depth_keeps_its_text() {
        for depth in [MOST_DEPTH - 5, 2000, MOST_TAGS + 1] {
            for tag in ["<div>", "<blockquote>", "<span>"] {
                let html = format!("{}deep", tag.repeat(depth));
                assert!(read(html.as_bytes(), "text/html").unwrap().ends_with("deep"));
            }
        }
    }

    #[test]
    fn a_page_whose_styles_are_never_closed_loses_only_its_markup() {
        let html: Vec<_> = (0..18_000).map(|id| format!("<p><b id={id}>word</p>")).collect();
        let text = read(html.concat().as_bytes(), "text/html").unwrap();
        assert_eq!(text, "word ".repeat(18_000));
        let closed = read("<p><b>word</b></p>".repeat(2000).as_bytes(), "text/html").unwrap();
        assert!(closed.starts_with("**word**"));
    }

    #[test]
    fn an_image_is_not_text() {
        assert!(read(b"\x89PNG\0\0", "image/png").unwrap_err().contains("image/png"));
    }
}
