//! JSON files that carry the format version.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::StoreError;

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
        self.or_damaged(serde_json::from_slice(&self.bytes))
    }

    pub fn or_damaged<T>(&self, read: serde_json::Result<T>) -> Result<T, StoreError> {
        read.map_err(|error| StoreError::damaged(&self.path, &error))
    }
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Versioned>, StoreError> {
    #[derive(Deserialize)]
    struct Version {
        format: u64,
    }
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        result => result.map_err(StoreError::io(path))?,
    };
    let file = Versioned { format: FORMAT, path: path.to_owned(), bytes };
    let Version { format } = file.parse()?;
    if format > FORMAT {
        return Err(StoreError::Newer { path: path.to_owned(), found: format });
    }
    Ok(Some(Versioned { format, ..file }))
}
