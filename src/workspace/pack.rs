//! The contents of file versions, each once, in one file. So a first scan costs one sync.
//!
//! An entry is a SHA-256, a length of 8 bytes, and the content.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::FileExt;

use super::name::Name;
use super::tree;
use super::version::{Hash, Version, with_content};
use crate::config::folder::Folder;

const HEADER: u64 = 40;

pub struct Pack {
    file: File,
    /// Read when it is first needed, as most commands change nothing.
    table: Option<Table>,
    is_synced: bool,
}

#[derive(Default)]
struct Table {
    /// Where each content starts, and its length.
    places: HashMap<Hash, (u64, u64)>,
    /// Of the last whole entry.
    end: u64,
}

impl Pack {
    pub fn of(file: File) -> Self {
        Self { file, table: None, is_synced: true }
    }

    fn table(&mut self) -> io::Result<&mut Table> {
        let table = self.table.take().map_or_else(|| Table::read(&self.file), Ok)?;
        Ok(self.table.insert(table))
    }

    pub fn has(&mut self, hash: Hash) -> io::Result<bool> {
        Ok(self.table()?.places.contains_key(&hash))
    }

    fn unchecked(&mut self, hash: Hash) -> io::Result<Option<Vec<u8>>> {
        let Some(&(start, length)) = self.table()?.places.get(&hash) else { return Ok(None) };
        let mut content = vec![0; length as usize];
        self.file.read_exact_at(&mut content, start)?;
        Ok(Some(content))
    }

    pub fn get(&mut self, hash: Hash) -> io::Result<Vec<u8>> {
        self.unchecked(hash)?.filter(|content| Hash::of(content) == hash).ok_or_else(|| {
            io::Error::other("its copy in .reyn/changes/versions is missing or damaged")
        })
    }

    /// It can be lost until [`Self::sync`].
    pub fn put(&mut self, hash: Hash, content: &[u8]) -> io::Result<()> {
        #[cfg(test)]
        super::tests::fault()?;
        // A copy that is there may be one that a crash left unsynced, or spoilt.
        self.is_synced = false;
        if self.unchecked(hash)?.is_some_and(|kept| kept == content) {
            return Ok(());
        }
        let (end, length) = (self.table()?.end, content.len() as u64);
        if self.file.metadata()?.len() != end {
            self.file.set_len(end)?;
        }
        self.file.write_all(&entry(hash, content))?;
        let table = self.table()?;
        table.places.insert(hash, (end + HEADER, length));
        table.end += HEADER + length;
        Ok(())
    }

    /// Puts in what is at `path` now, and gives its version.
    pub fn keep(&mut self, root: &Folder, path: &Name) -> io::Result<Option<Version>> {
        let (version, content) = tree::read(root, path)?.unzip();
        if let Some((version, content)) = with_content(version).zip(content) {
            self.put(version.hash, &content)?;
        }
        Ok(version)
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if !self.is_synced {
            self.file.sync_data()?;
            self.is_synced = true;
        }
        Ok(())
    }

    pub fn copy_to(&mut self, target: &mut File, wanted: Option<&HashSet<Hash>>) -> io::Result<()> {
        let is_wanted = |hash| wanted.is_none_or(|wanted| wanted.contains(hash));
        let places = self.table()?.places.iter().filter(|(hash, _)| is_wanted(*hash));
        let mut places: Vec<_> = places.map(|(hash, (start, _))| (*start, *hash)).collect();
        places.sort_unstable_by_key(|(start, _)| *start);
        for (_, hash) in places {
            target.write_all(&entry(hash, &self.unchecked(hash)?.unwrap_or_default()))?;
        }
        Ok(())
    }
}

fn entry(hash: Hash, content: &[u8]) -> Vec<u8> {
    [&hash.0[..], &(content.len() as u64).to_le_bytes(), content].concat()
}

impl Table {
    fn read(mut file: &File) -> io::Result<Self> {
        let (size, mut table) = (file.metadata()?.len(), Self::default());
        file.rewind()?;
        let (mut reader, mut hash, mut length) = (BufReader::new(file), Hash::default(), [0; 8]);
        while size - table.end >= HEADER {
            reader.read_exact(&mut hash.0)?;
            reader.read_exact(&mut length)?;
            let (start, length) = (table.end + HEADER, u64::from_le_bytes(length));
            if length > size - start {
                break;
            }
            reader.seek_relative(length as i64)?;
            table.places.insert(hash, (start, length));
            table.end = start + length;
        }
        Ok(table)
    }
}
