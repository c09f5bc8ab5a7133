//! JSON files that carry the format version.

use std::path::Path;
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::StoreError;

/// Raise this with any change that an older reyn would misread, and migrate in [`read`].
pub const FORMAT: u64 = 1;

pub fn to_bytes(content: &impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        format: u64,
        #[serde(flatten)]
        content: &'a T,
    }
    let mut bytes = Vec::new();
    push_line(&mut bytes, &Versioned { format: FORMAT, content });
    bytes
}

pub fn push_line(bytes: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(&mut *bytes, value).expect("stored types have only text keys");
    bytes.push(b'\n');
}

/// `None` if there is no such file.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, StoreError> {
    #[derive(Deserialize)]
    struct Version {
        format: u64,
    }
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        result => result.map_err(StoreError::io(path))?,
    };
    let damaged = |error: serde_json::Error| StoreError::damaged(path, &error);
    let Version { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
    if format > FORMAT {
        return Err(StoreError::Newer { path: path.to_owned(), found: format });
    }
    serde_json::from_slice(&bytes).map(Some).map_err(damaged)
}
