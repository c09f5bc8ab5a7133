//! The files that items name, and which of them someone other than the plan has changed.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use jiff::Timestamp;
use ring::digest;
use serde_json::Value;

use reyn_protocol::{Item, bytes};
use reyn_store::NamedFiles;
use reyn_workspace::FileEdit;

/// A larger file is known by its size and time, so that a list of videos is made at once.
const HASHED_BYTES: u64 = 64 * 1024 * 1024;
const LONGEST_PATH: usize = 4096;

/// Blocks.
pub fn look_at(root: &Path, items: &[Item]) -> NamedFiles {
    let seen = Timestamp::now();
    let mut hashes = BTreeMap::new();
    for name in items.iter().flat_map(names_in) {
        if !hashes.contains_key(&name)
            && let Ok(hash) = hash_of(&path_of(root, &name))
        {
            hashes.insert(name, hash);
        }
    }
    NamedFiles { seen, hashes }
}

/// Those of `items` with a file that the plan's own `edits` do not lead from `then` to `now`. Blocks.
pub fn changed_by_others(
    root: &Path,
    items: &[Item],
    [then, now]: [&NamedFiles; 2],
    edits: &[FileEdit],
) -> Vec<Item> {
    let mut edits_by_path = HashMap::<&Path, Vec<&FileEdit>>::new();
    for edit in edits {
        edits_by_path.entry(&edit.path).or_default().push(edit);
    }
    let is_changed = |name: &String| {
        let own = edits_by_path.get(&*from_root(root, name)).map_or(&[][..], Vec::as_slice);
        !explains(own, then.hashes.get(name), now.hashes.get(name))
    };
    items.iter().filter(|item| names_in(item).iter().any(is_changed)).cloned().collect()
}

/// Whether each edit began where the one before had ended.
fn explains(edits: &[&FileEdit], then: Option<&String>, now: Option<&String>) -> bool {
    let encoded = |hash: Option<[u8; 32]>| hash.map(|own| BASE64_STANDARD_NO_PAD.encode(own));
    let mut expected = then.cloned();
    let mut has_gap = false;
    for edit in edits {
        has_gap |= encoded(edit.before) != expected;
        expected = encoded(edit.after);
    }
    // A step that was undone and ran again leaves a gap, and the file as it was.
    expected.as_ref() == now && (!has_gap || then == now)
}

/// Every text in the item that could be a path.
pub fn names_in(item: &Item) -> Vec<String> {
    let mut names = Vec::new();
    let mut values = vec![item.value()];
    while let Some(value) = values.pop() {
        match value {
            Value::String(name) if name.len() <= LONGEST_PATH => names.push(name),
            Value::Array(all) => values.extend(all),
            Value::Object(all) => values.extend(all.into_values()),
            _ => {}
        }
    }
    names
}

fn path_of(root: &Path, name: &str) -> PathBuf {
    root.join(OsStr::from_bytes(&bytes::restored(name)))
}

/// As the record of changes spells it.
fn from_root(root: &Path, name: &str) -> PathBuf {
    let path = path_of(root, name);
    let path = path.canonicalize().unwrap_or_else(|_| path.components().collect());
    path.strip_prefix(root).unwrap_or(&path).to_owned()
}

fn hash_of(path: &Path) -> io::Result<String> {
    let found = fs::metadata(path)?;
    if !found.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    if found.len() > HASHED_BYTES {
        let time = Timestamp::try_from(found.modified()?).unwrap_or_default();
        return Ok(format!("{} bytes at {time}", found.len()));
    }
    let mut file = BufReader::new(File::open(path)?);
    let mut hash = digest::Context::new(&digest::SHA256);
    loop {
        let bytes = file.fill_buf()?;
        if bytes.is_empty() {
            return Ok(BASE64_STANDARD_NO_PAD.encode(hash.finish()));
        }
        hash.update(bytes);
        let count = bytes.len();
        file.consume(count);
    }
}
