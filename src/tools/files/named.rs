//! Which files a message names, among its other words and the code that is pasted into it.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::pattern::unescaped;
use super::reach::{FileAccess, TargetPath, alike};
use super::read::is_media;
use reyn_protocol::text;

/// Endings that make a word a file's name, besides those of the project's own files.
const ENDINGS: &str = "c cpp csv gif go h html java jpeg jpg js json log md pdf png py rb rs sh toml ts tsx txt \
     webp xml yaml yml";

pub enum Mention {
    File(TargetPath),
    Unusable { name: String, reason: String },
}

/// What `@word` stands for, unless it is a person, a decorator or a package.
pub fn mentioned<'a>(
    reach: &FileAccess,
    word: &str,
    files: impl FnOnce() -> &'a [String],
) -> Option<Mention> {
    let word = &word[..word.floor_char_boundary(512)];
    if let Some(file) = starts(word).find_map(|start| reach.typed(start, Path::is_file)) {
        return Some(Mention::File(file));
    }
    let name = starts(word).find(|start| could_be_path(start))?;
    // An import ends in a quote, and a decorator's call goes on with a bracket.
    if word[name.len()..].starts_with(['\'', '"', '(']) {
        return None;
    }
    let is_there = |path: &str| reach.typed(path, Path::exists);
    let reason = if let Some(found) = is_there(name) {
        let kind = if found.path.is_dir() { "a folder" } else { "not a regular file" };
        format!("it is {kind}")
    } else {
        let files = files();
        let folder =
            Path::new(name).ancestors().skip(1).filter(|up| up.file_name().is_some()).last();
        let is_in_folder = name.starts_with(['.', '~']) && name.contains('/')
            || folder.is_some_and(|folder| is_there(&folder.to_string_lossy()).is_some());
        if !is_in_folder && !has_file_ending(name, files) && !is_nearly_a_file(name, files) {
            return None;
        }
        match &alike(files, name, 0.6)[..] {
            [] => "it was not found".to_owned(),
            near => format!("it was not found. Did you mean {}?", text::list(near.iter().take(3))),
        }
    };
    Some(Mention::Unusable { name: name.to_owned(), reason })
}

/// The starts of `word` at which a name could end, longest first. What follows may be punctuation,
/// or the rest of a sentence in a script that has no spaces.
fn starts(word: &str) -> impl Iterator<Item = &str> {
    let cuts = word.rmatch_indices(|c: char| !c.is_ascii_alphanumeric()).map(|(at, _)| at);
    let ends_name = |&at: &usize| {
        let rest = word[at..].trim_start_matches(['.', '-', '_', '/']);
        !rest.starts_with(|c: char| c.is_ascii_alphanumeric())
    };
    [word.len()].into_iter().chain(cuts.filter(ends_name)).map(|end| &word[..end])
}

fn could_be_path(start: &str) -> bool {
    start.ends_with(|c: char| c.is_ascii_alphanumeric())
        && !start.replace("/(", "").contains(['(', '\'', '"', '=', ':', ',', ';'])
}

fn has_file_ending(name: &str, files: &[String]) -> bool {
    let Some(ending) = Path::new(name).extension() else { return false };
    ENDINGS.split(' ').any(|known| ending.eq_ignore_ascii_case(known))
        || files.iter().any(|file| Path::new(file).extension() == Some(ending))
}

/// `Makefil`, `notes.mdd` or `README`, but not `property` beside a `property.py`.
fn is_nearly_a_file(name: &str, files: &[String]) -> bool {
    let is_stem = |file: &String| Path::new(file).file_stem().is_some_and(|stem| stem == name);
    let is_word = name.chars().all(|c| c.is_ascii_lowercase() || "_-/".contains(c));
    let is_upper_case = !name.contains(char::is_lowercase);
    (is_upper_case && files.iter().any(is_stem))
        || (!is_word && !alike(files, name, 0.85).is_empty())
}

pub fn is_other_image(target: &TargetPath) -> bool {
    let end = target.path.extension().unwrap_or_default();
    let ends = ["heic", "heif", "avif", "tif", "tiff", "bmp"];
    ends.iter().any(|other| end.eq_ignore_ascii_case(other)) && !is_media(target)
}

/// The images and PDFs whose full paths are in `message`, as a terminal or a file manager puts
/// them there: bare, quoted, with escaped spaces, or as `file://` addresses.
pub fn pasted(reach: &FileAccess, message: &str) -> impl Iterator<Item = TargetPath> {
    static PARTS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let start = r"(?:^|[^A-Za-z0-9_./~\\-])(file://|~/|/[^/\s])";
        let ending = r"(?i)\.(?:png|jpe?g|gif|webp|pdf|hei[cf]|avif|tiff?|bmp)(?-u:\b)";
        [start, ending].map(|part| Regex::new(part).expect("a valid pattern"))
    });
    let [start, ending] = &*PARTS;
    start.captures_iter(message).take(1000).filter_map(move |found| {
        let line = &message[found.get(1)?.start()..];
        let line = line[..line.floor_char_boundary(1024)].lines().next()?;
        let ends = ending.find_iter(line).take(3).map(|found| found.end());
        let ends = ends.chain(line.find(' ')).chain([line.find(['\'', '"']).unwrap_or(line.len())]);
        let mut paths = ends.map(|end| &line[..end]).flat_map(|path| {
            let address = url::Url::parse(path).ok().and_then(|url| url.to_file_path().ok());
            let other = address.map(|path| path.to_string_lossy().into_owned());
            [path.to_owned(), other.unwrap_or_else(|| unescaped(&path.replace(r"'\''", "'")))]
        });
        let is_meant = |target: &TargetPath| is_media(target) || is_other_image(target);
        paths.find_map(|path| reach.typed(&path, Path::is_file).filter(is_meant))
    })
}
