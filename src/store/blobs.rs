//! Long texts of tapes, each in a file named by its SHA-256, so that it is written only once.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::path::PathBuf;

use ring::digest;

use super::{Layout, StoreError};
use reyn_core::tape::Tape;
use reyn_protocol::Text;

/// A blob costs two syncs, which writing a shorter text again would seldom make up for.
const INLINE_BYTES: usize = 16 * 1024;
/// With the blob's name, this stands in the place of the text.
const MARK: &str = "reyn-blob:";
const NAME_LENGTH: usize = 64;
const LOST: &str = "[this text was lost: its file in .reyn/state/blobs is missing or damaged]";

/// A text that looks like a mark goes to a blob however short it is, so no mark is ever misread.
pub fn is_wanted_for(text: &str) -> bool {
    text.len() > INLINE_BYTES || text.starts_with(MARK)
}

/// Puts marks in the place of long texts, and gives the files that do not exist yet.
pub fn stow<'a>(
    layout: &Layout,
    tapes: impl Iterator<Item = &'a mut Tape>,
) -> BTreeMap<PathBuf, Vec<u8>> {
    let (dir, mut files) = (layout.blobs_dir(), BTreeMap::new());
    for text in tapes.flat_map(Tape::texts).filter(|text| is_wanted_for(text)) {
        let name = name_of(text.as_bytes());
        let path = dir.join(&name);
        if !layout.exists(&path) {
            files.entry(path).or_insert_with(|| text.as_bytes().to_vec());
        }
        *text = format!("{MARK}{name}").into();
    }
    files
}

/// Puts the texts back, and says whether all were there. One that is not gives way to a note: plans
/// outlive `state/`, and their results are elsewhere. The caller must then make sure that its file
/// is not stale, as the owner sweeps the blobs of files that it has replaced.
pub fn fetch<'a>(
    layout: &Layout,
    tapes: impl Iterator<Item = &'a mut Tape>,
) -> Result<bool, StoreError> {
    let mut is_whole = true;
    for text in tapes.flat_map(Tape::texts) {
        let Some(name) = text.strip_prefix(MARK) else { continue };
        let found = read(layout, name)?;
        is_whole &= found.is_some();
        *text = found.unwrap_or_else(|| LOST.into());
    }
    Ok(is_whole)
}

fn read(layout: &Layout, name: &str) -> Result<Option<Text>, StoreError> {
    if name.len() != NAME_LENGTH || !name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(None);
    }
    let path = layout.blobs_dir().join(name);
    let bytes = layout.read(&path).map_err(StoreError::io(&path))?;
    let sound = bytes.filter(|bytes| name_of(bytes) == name);
    Ok(sound.and_then(|bytes| String::from_utf8(bytes).ok()).map(Text::from))
}

/// Takes out of `names` the blobs that `file` names. It is searched, not parsed, so that a field of
/// a later release counts too.
pub fn keep_named(names: &mut HashSet<String>, file: &[u8]) {
    for after in String::from_utf8_lossy(file).split(MARK).skip(1) {
        after.get(..NAME_LENGTH).map(|name| names.remove(name));
    }
}

fn name_of(bytes: &[u8]) -> String {
    digest::digest(&digest::SHA256, bytes).as_ref().iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}
