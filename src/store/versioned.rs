//! JSON files that carry the format version, and how a newer reyn's work is told from damage.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Layout, StoreError};

/// Raise this with any change that an older reyn would misread, and migrate in [`super::upgrade`].
pub const FORMAT: u64 = 2;

pub fn to_bytes(content: &impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct Stamped<'a, T> {
        format: u64,
        #[serde(flatten)]
        content: &'a T,
    }
    let mut bytes = Vec::new();
    push_line(&mut bytes, &Stamped { format: FORMAT, content });
    bytes
}

pub fn push_line(bytes: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(&mut *bytes, value).expect("stored types have only text keys");
    bytes.push(b'\n');
}

/// A file in a format that this reyn reads.
pub struct Versioned {
    pub format: u64,
    path: PathBuf,
    bytes: Vec<u8>,
}

impl Versioned {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, StoreError> {
        self.or_refused(serde_json::from_slice(&self.bytes))
    }

    pub fn or_refused<T>(&self, read: serde_json::Result<T>) -> Result<T, StoreError> {
        read.map_err(|error| {
            newer(&self.path, &error).unwrap_or_else(|| StoreError::damaged(&self.path, &error))
        })
    }

    /// Whether the owner has replaced or removed the file since it was read.
    pub fn is_stale(&self, layout: &Layout) -> bool {
        layout.read(&self.path).is_ok_and(|now| now.as_ref() != Some(&self.bytes))
    }
}

/// The kind, variant or step key that `error` is about, if this reyn merely does not know it.
pub fn unknown_name(error: &serde_json::Error) -> Option<String> {
    // serde has no other way to tell. Only types whose every field has a meaning deny unknown ones.
    let message = error.to_string();
    let rest = ["unknown variant `", "unknown field `"]
        .iter()
        .find_map(|start| message.strip_prefix(start));
    Some(rest?.split_once('`')?.0.to_owned())
}

pub fn newer(path: &Path, error: &serde_json::Error) -> Option<StoreError> {
    let cause = format!("it holds {:?}, which this one does not know", unknown_name(error)?);
    Some(StoreError::Newer { path: path.to_owned(), cause })
}

/// A file that another, of this format, says is there. It is parsed only once.
pub fn read_current<T: DeserializeOwned>(layout: &Layout, path: &Path) -> std::io::Result<T> {
    Ok(serde_json::from_slice(&layout.read(path)?.ok_or(std::io::ErrorKind::NotFound)?)?)
}

/// `None` if there is no such file.
pub fn read(layout: &Layout, path: &Path) -> Result<Option<Versioned>, StoreError> {
    #[derive(Deserialize)]
    struct Version {
        format: u64,
    }
    let Some(bytes) = layout.read(path).map_err(StoreError::io(path))? else { return Ok(None) };
    let file = Versioned { format: FORMAT, path: path.to_owned(), bytes };
    let Version { format } = file.parse()?;
    if format > FORMAT {
        let cause = format!("it has format {format}, and this one reads up to format {FORMAT}");
        return Err(StoreError::Newer { path: path.to_owned(), cause });
    }
    Ok(Some(Versioned { format, ..file }))
}
