//! The contents of file versions, each once, in one file. So a first scan costs one sync.
//!
//! An entry is the content's SHA-256, a length of 8 bytes, and that many bytes in an [`Envelope`].

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::FileExt;

use rustix::fs::{OFlags, fcntl_setfl};

use super::delta::{self, Assembly};
use super::envelope::{self, Base, Envelope};
use super::version::Hash;
use reyn_host::config::User;

const HEADER: u64 = 40;
/// A shorter file is stored whole.
const SHORTEST_DELTA: usize = 1024;
/// Following one link of a chain takes about as long as reading so many bytes.
const LINK_WEIGHT: u64 = 256;

pub struct Pack {
    file: File,
    user: User,
    /// Read when it is first needed, as most commands change nothing.
    table: Option<Table>,
    is_synced: bool,
}

/// How to store a version.
#[derive(Clone, Copy, Default)]
pub struct Storage {
    /// An earlier version of the same file.
    pub like: Option<Hash>,
    /// It is encrypted, so that a secret that the user keeps out of git is not spread with `.reyn/`.
    pub is_private: bool,
}

#[derive(Default)]
struct Table {
    /// Where each envelope starts, and its length.
    places: HashMap<Hash, (u64, u64)>,
    /// Of the last whole entry.
    end: u64,
}

impl Pack {
    pub fn of(file: File, user: &User) -> Self {
        Self { file, user: user.clone(), table: None, is_synced: true }
    }

    fn table(&mut self) -> io::Result<&mut Table> {
        let table = self.table.take().map_or_else(|| Table::read(&self.file), Ok)?;
        Ok(self.table.insert(table))
    }

    pub fn bytes(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// Up to `most` bytes of an entry, as they are stored.
    fn stored(&mut self, hash: Hash, most: usize) -> io::Result<Option<Vec<u8>>> {
        let Some(&(start, length)) = self.table()?.places.get(&hash) else { return Ok(None) };
        let mut stored = vec![0; most.min(length as usize)];
        self.file.read_exact_at(&mut stored, start)?;
        Ok(Some(stored))
    }

    fn envelope(&mut self, hash: Hash) -> io::Result<Option<Envelope>> {
        let stored = self.stored(hash, envelope::LONGEST)?;
        Ok(stored.and_then(|stored| Some(Envelope::read(&stored)?.0)))
    }

    /// Whether it is there, and not encrypted for someone else. Its content is not checked.
    pub fn has(&mut self, hash: Hash) -> io::Result<bool> {
        match self.envelope(hash)? {
            Some(Envelope { is_encrypted: true, .. }) => Ok(self.payload(hash)?.is_some()),
            found => Ok(found.is_some()),
        }
    }

    fn payload(&mut self, hash: Hash) -> io::Result<Option<(Envelope, Vec<u8>)>> {
        Ok(self.stored(hash, usize::MAX)?.and_then(|stored| Envelope::unwrap(stored, &self.user)))
    }

    fn unchecked(&mut self, hash: Hash) -> io::Result<Option<Vec<u8>>> {
        let Some((envelope, payload)) = self.payload(hash)? else { return Ok(None) };
        let Some(mut base) = envelope.base else { return Ok(Some(payload)) };
        let Some(mut assembly) = Assembly::of(&payload) else { return Ok(None) };
        while let Some((envelope, payload)) = self.payload(base.hash)? {
            match envelope.base {
                None => return Ok(assembly.finish(&payload)),
                Some(next) if next.weight < base.weight && assembly.fill(&payload).is_some() => {
                    base = next;
                }
                Some(_) => break,
            }
        }
        Ok(None)
    }

    fn checked(&mut self, hash: Hash) -> io::Result<Option<Vec<u8>>> {
        Ok(self.unchecked(hash)?.filter(|content| Hash::of(content) == hash))
    }

    pub fn get(&mut self, hash: Hash) -> io::Result<Vec<u8>> {
        self.checked(hash)?.ok_or_else(|| {
            io::Error::other(
                "its copy in .reyn/changes/versions is missing, damaged, or encrypted for another user",
            )
        })
    }

    /// It can be lost until [`Self::sync`].
    pub fn put(&mut self, hash: Hash, content: &[u8], how: Storage) -> io::Result<()> {
        #[cfg(test)]
        super::tests::fault()?;
        // A copy that is there may be one that a crash left unsynced, or spoilt.
        self.is_synced = false;
        if self.unchecked(hash)?.is_some_and(|kept| kept == content) {
            return Ok(());
        }
        let mut envelope = Envelope { base: None, is_encrypted: how.is_private };
        let mut delta = None;
        if let Some(like) = how.like
            && let Some(older) = self.envelope(like)?
        {
            envelope.is_encrypted |= older.is_encrypted;
            if let Some((base, encoded)) = self.delta_from(like, older, content)? {
                envelope.base = Some(base);
                delta = Some(encoded);
            }
        }
        let stored = envelope.wrap(delta.as_deref().unwrap_or(content), &self.user)?;
        self.append(hash, &stored)
    }

    /// `None` where the whole content is the better buy. A chain ends once it costs twice as much to
    /// read as the file, so both the disk and the time to read grow no faster than the changes.
    fn delta_from(
        &mut self,
        like: Hash,
        older: Envelope,
        content: &[u8],
    ) -> io::Result<Option<(Base, Vec<u8>)>> {
        if content.len() < SHORTEST_DELTA || u32::try_from(content.len()).is_err() {
            return Ok(None);
        }
        let Some(base) = self.checked(like)? else { return Ok(None) };
        let delta = delta::encode(&base, content);
        let weight =
            older.base.map_or(0, |it| it.weight).saturating_add(delta.len() as u64 + LINK_WEIGHT);
        let is_worthwhile = delta.len() < content.len() / 2
            && weight < 2 * content.len() as u64
            && u32::try_from(base.len()).is_ok();
        Ok(is_worthwhile.then_some((Base { hash: like, weight }, delta)))
    }

    fn append(&mut self, hash: Hash, stored: &[u8]) -> io::Result<()> {
        let end = self.table()?.end;
        if self.bytes()? != end {
            self.file.set_len(end)?;
        }
        let length = stored.len() as u64;
        self.file.write_all(&header(hash, length))?;
        self.file.write_all(stored)?;
        let table = self.table()?;
        table.places.insert(hash, (end + HEADER, length));
        table.end += HEADER + length;
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if !self.is_synced {
            self.file.sync_data()?;
            self.is_synced = true;
        }
        Ok(())
    }

    /// Those of `wanted` that are there, or else all, with their places, in the order of the file.
    fn in_order(&mut self, wanted: Option<&HashSet<Hash>>) -> io::Result<Vec<(u64, u64, Hash)>> {
        let mut entries = Vec::new();
        for (&hash, &(start, length)) in &self.table()?.places {
            if wanted.is_none_or(|wanted| wanted.contains(&hash)) {
                entries.push((start, length, hash));
            }
        }
        entries.sort_unstable_by_key(|entry| entry.0);
        Ok(entries)
    }

    /// The versions that `hash` is made from, nearest first, up to the first for which `is_last` holds.
    fn chain(&mut self, hash: Hash, is_last: impl Fn(Hash) -> bool) -> io::Result<Vec<Hash>> {
        let mut chain = Vec::new();
        let mut at = Base { hash, weight: u64::MAX };
        while let Some(base) = self.envelope(at.hash)?.and_then(|it| it.base)
            && base.weight < at.weight
        {
            chain.push(base.hash);
            if is_last(base.hash) {
                break;
            }
            at = base;
        }
        Ok(chain)
    }

    /// Fills an empty file with the versions in `wanted`, or else with all.
    pub fn copy_to(&mut self, target: &File, wanted: Option<&HashSet<Hash>>) -> io::Result<()> {
        let is_wanted = |hash| wanted.is_none_or(|wanted| wanted.contains(&hash));
        let mut copy = Self::of(target.try_clone()?, &self.user);
        // Those whose chain has changed, so that the weights of later links no longer hold.
        let mut restored = HashSet::new();
        for (_, _, hash) in self.in_order(wanted)? {
            let chain = self.chain(hash, is_wanted)?;
            let keeps_base =
                chain.first().is_none_or(|base| is_wanted(*base) && !restored.contains(base));
            if !keeps_base && let Some(content) = self.checked(hash)? {
                let is_private = self.envelope(hash)?.is_some_and(|it| it.is_encrypted);
                copy.put(hash, &content, Storage { like: chain.last().copied(), is_private })?;
                restored.insert(hash);
            } else if let Some(stored) = self.stored(hash, usize::MAX)? {
                copy.append(hash, &stored)?;
            }
        }
        Ok(())
    }

    /// Gives the disk back the space of all that `wanted` does not need. That takes no free space.
    pub fn release(&mut self, wanted: &HashSet<Hash>) -> io::Result<()> {
        let mut needed = wanted.clone();
        for &hash in wanted {
            needed.extend(self.chain(hash, |base| wanted.contains(&base))?);
        }
        let entries = self.in_order(Some(&needed))?;
        self.table = None;
        let mut end = 0;
        let mut holes = Vec::new();
        // While it appends, Linux lets no write choose its place.
        fcntl_setfl(&self.file, OFlags::empty())?;
        for (start, length, _) in entries {
            let unused = (start - HEADER - end).saturating_sub(HEADER);
            if unused >= 4096
                && self.file.write_all_at(&header(Hash::default(), unused), end).is_ok()
            {
                holes.push((end + HEADER, unused));
            }
            end = start + length;
        }
        fcntl_setfl(&self.file, OFlags::APPEND)?;
        self.file.set_len(end)?;
        self.file.sync_data()?;
        for (start, length) in holes {
            punch_hole(&self.file, start, length);
        }
        Ok(())
    }
}

#[cfg(target_os = "linux")]
fn punch_hole(file: &File, start: u64, length: u64) {
    use rustix::fs::{FallocateFlags, fallocate};
    _ = fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, start, length);
}

#[cfg(not(target_os = "linux"))]
fn punch_hole(_: &File, _: u64, _: u64) {}

fn header(hash: Hash, length: u64) -> Vec<u8> {
    [&hash.0[..], &length.to_le_bytes()].concat()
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
            // An entry with no hash is space that has been released.
            if hash != Hash::default() {
                table.places.insert(hash, (start, length));
            }
            table.end = start + length;
        }
        Ok(table)
    }
}
