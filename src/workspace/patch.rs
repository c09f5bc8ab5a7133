//! One file's change as git's patch format has it, and as people read it.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use ring::digest;

use super::merge::{VersionCache, is_binary, unusable};
use super::name::ProjectPath;
use super::version::{FileChange, FileMode, with_content};
use reyn_protocol::{FileDiff, Tally, diff};

const CONTEXT: usize = 3;
const PATIENCE: Duration = Duration::from_secs(2);

/// A file or a link before and after. A side with no mode does not exist.
pub struct Pair {
    pub path: ProjectPath,
    modes: [Option<FileMode>; 2],
    old: Vec<u8>,
    new: Vec<u8>,
}

/// The one that a patch is for.
pub struct Repository {
    /// The project, from its top.
    pub within: ProjectPath,
    pub uses_sha256: bool,
}

impl Pair {
    /// A file that becomes a link, or the reverse, is deleted and added.
    pub fn of(shelf: &mut VersionCache, change: &FileChange) -> io::Result<Vec<Self>> {
        let modes = [change.before, change.after].map(|it| with_content(it).map(|it| it.mode));
        let old = shelf.content(change.before).map_err(unusable(change))?;
        let new = shelf.content(change.after).map_err(unusable(change))?;
        let pair = |modes, old, new| Self { path: change.path.clone(), modes, old, new };
        Ok(match modes {
            [None, None] => Vec::new(),
            [Some(was), Some(is)] if was.is_link() != is.is_link() => {
                vec![
                    pair([Some(was), None], old, Vec::new()),
                    pair([None, Some(is)], Vec::new(), new),
                ]
            }
            _ => vec![pair(modes, old, new)],
        })
    }

    fn is_binary(&self) -> bool {
        is_binary(&self.old) || is_binary(&self.new)
    }

    pub fn described(&self) -> FileDiff {
        let (hunks, tally) = self.hunks();
        let mut remarks = Vec::new();
        if self.is_binary() {
            remarks.push(format!("binary, {} → {} bytes", self.old.len(), self.new.len()));
        }
        if self.modes.iter().flatten().any(|mode| mode.is_link()) {
            remarks.push("link".to_owned());
        }
        let status = match self.modes.map(|mode| mode.map(FileMode::permissions)) {
            [None, _] => "added",
            [_, None] => "deleted",
            [Some(was), Some(is)] => {
                remarks.extend((was != is).then(|| format!("mode {was:o} → {is:o}")));
                "modified"
            }
        };
        let hunks = String::from_utf8_lossy(&hunks).into();
        FileDiff { path: self.path.to_string(), status, tally, unsure: false, remarks, hunks }
    }

    /// Empty if git has no words for the change, as for one of permissions other than `x`.
    pub fn patch(&self, repository: &Repository) -> io::Result<Vec<u8>> {
        let modes = self.modes.map(|mode| mode.map(git_mode));
        let mut patch = Vec::new();
        if modes[0] == modes[1] && self.old == self.new {
            return Ok(patch);
        }
        let [a, b] = ["a/", "b/"].map(|side| quoted(side, &repository.within.join(&self.path)));
        writeln!(patch, "diff --git {a} {b}")?;
        let mut kept_mode = String::new();
        match modes {
            [None, Some(is)] => writeln!(patch, "new file mode {is}")?,
            [Some(was), None] => writeln!(patch, "deleted file mode {was}")?,
            [Some(was), Some(is)] if was != is => writeln!(patch, "old mode {was}\nnew mode {is}")?,
            [mode, _] => kept_mode = format!(" {}", mode.unwrap_or_default()),
        }
        if self.old == self.new {
            return Ok(patch);
        }
        let ids = [(modes[0], &self.old), (modes[1], &self.new)];
        let hash = if repository.uses_sha256 {
            &digest::SHA256
        } else {
            &digest::SHA1_FOR_LEGACY_USE_ONLY
        };
        let absent = "00".repeat(hash.output_len());
        let [from, to] =
            ids.map(|(mode, bytes)| mode.map_or(absent.clone(), |_| blob_id(bytes, hash)));
        writeln!(patch, "index {from}..{to}{kept_mode}")?;
        if self.is_binary() {
            writeln!(patch, "GIT binary patch\n{}\n{}", literal(&self.new)?, literal(&self.old)?)?;
            return Ok(patch);
        }
        for (mark, name, mode) in [("---", a, modes[0]), ("+++", b, modes[1])] {
            let name = mode.map_or("/dev/null", |_| &name);
            writeln!(patch, "{mark} {name}{}", if name.contains(' ') { "\t" } else { "" })?;
        }
        patch.extend(self.hunks().0);
        Ok(patch)
    }

    pub fn hunks(&self) -> (Vec<u8>, Tally) {
        if self.is_binary() {
            return (Vec::new(), Tally::default());
        }
        diff::hunks([&self.old, &self.new], CONTEXT, PATIENCE)
    }
}

fn git_mode(mode: FileMode) -> &'static str {
    match mode.permissions() & 0o100 {
        _ if mode.is_link() => "120000",
        0 => "100644",
        _ => "100755",
    }
}

/// A name that is not plain text goes in quotes, with octal escapes.
fn quoted(side: &str, path: &ProjectPath) -> String {
    let is_odd = |c: char| c.is_control() || matches!(c, '"' | '\\');
    if let Some(plain) = str::from_utf8(path.bytes()).ok().filter(|name| !name.contains(is_odd)) {
        return format!("{side}{plain}");
    }
    let escaped = path.bytes().iter().map(|&byte| match char::from(byte) {
        plain if byte.is_ascii() && !is_odd(plain) => plain.to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{side}{}\"", escaped.collect::<String>())
}

/// git applies a binary patch only if it names both sides in full.
fn blob_id(content: &[u8], hash: &'static digest::Algorithm) -> String {
    let mut id = digest::Context::new(hash);
    id.update(format!("blob {}\0", content.len()).as_bytes());
    id.update(content);
    id.finish().as_ref().iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

/// Deflated, in lines of base 85 that each start with a letter for their length.
fn literal(content: &[u8]) -> io::Result<String> {
    const DIGITS: &[u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let mut deflater = ZlibEncoder::new(Vec::new(), Compression::fast());
    deflater.write_all(content)?;
    let mut text = format!("literal {}\n", content.len());
    for line in deflater.finish()?.chunks(52) {
        text.push(DIGITS[9 + line.len()].into());
        for bytes in line.chunks(4) {
            let mut word = [0; 4];
            word[..bytes.len()].copy_from_slice(bytes);
            let digit =
                |place| DIGITS[(u32::from_be_bytes(word) / 85_u32.pow(place) % 85) as usize];
            text.extend((0..5).rev().map(digit).map(char::from));
        }
        text.push('\n');
    }
    Ok(text)
}
