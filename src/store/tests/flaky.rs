//! A disk that fails when it is told to.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::disk::Disk;
use crate::lines::LineFile;

/// Counts its operations, fails one of them, and knows what a power cut would leave.
#[derive(Default)]
pub struct Flaky {
    pub operations: usize,
    fails_at: Option<usize>,
    synced: HashMap<PathBuf, u64>,
}

impl Flaky {
    pub fn failing_at(operation: usize) -> RefCell<Self> {
        RefCell::new(Self { fails_at: Some(operation), ..Self::default() })
    }

    fn operate(&mut self) -> io::Result<()> {
        self.operations += 1;
        // A disk that has failed goes on failing.
        match self.fails_at {
            Some(at) if self.operations > at => Err(io::ErrorKind::StorageFull.into()),
            _ => Ok(()),
        }
    }

    fn open(&mut self, path: &Path) -> File {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let file = File::options().create(true).append(true).open(path).unwrap();
        self.synced.entry(path.to_owned()).or_insert(file.metadata().unwrap().len());
        file
    }

    pub fn cut_power(&self) {
        for (path, &synced) in self.synced.iter().filter(|(path, _)| path.exists()) {
            let file = File::options().write(true).open(path).unwrap();
            file.set_len(synced.min(file.metadata().unwrap().len())).unwrap();
        }
    }
}

impl Disk for &RefCell<Flaky> {
    fn append(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let result = self.borrow_mut().operate();
        let written = if result.is_ok() { bytes } else { &bytes[..bytes.len() / 2] };
        self.borrow_mut().open(path).write_all(written).and(result)
    }

    fn sync(&mut self, path: &Path) -> io::Result<()> {
        let mut disk = self.borrow_mut();
        disk.operate()?;
        if !path.is_file() {
            return Ok(());
        }
        let length = disk.open(path).metadata()?.len();
        disk.synced.insert(path.to_owned(), length);
        Ok(())
    }

    fn truncate(&mut self, path: &Path, length: u64) -> io::Result<()> {
        self.borrow_mut().operate()?;
        self.borrow_mut().open(path).set_len(length)
    }

    fn replace(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.borrow_mut().operate()?;
        self.borrow_mut().open(path);
        self.borrow_mut().synced.insert(path.to_owned(), bytes.len() as u64);
        fs::write(path, bytes)
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.borrow_mut().operate()?;
        self.borrow_mut().synced.remove(path);
        fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).or(Ok(()))
    }

    fn lines(&mut self, path: &Path) -> io::Result<LineFile> {
        LineFile::of(File::open(path).ok())
    }
}
