//! Keeps on disk what the model has made of reyn's own prompts, so that each is read once and not
//! after every start. No user's text is among them.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter};
use std::path::PathBuf;

use atomic_write_file::AtomicWriteFile;

use super::attention::Sequence;
use super::gguf::Shape;

pub struct Shelf {
    folder: PathBuf,
}

impl Shelf {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// `None` unless the file is whole, and of these very tokens.
    pub fn take(&self, name: &str, tokens: &[u32], shape: &Shape) -> Option<Sequence> {
        let file = File::open(self.folder.join(name)).ok()?;
        Sequence::read(&mut BufReader::new(file), tokens, shape)
    }

    /// Only time is lost if this fails.
    pub fn put(&self, name: &str, sequence: &Sequence) {
        if let Err(error) = self.write(name, sequence) {
            tracing::warn!("cannot keep a prompt in {}: {error}", self.folder.display());
        }
    }

    fn write(&self, name: &str, sequence: &Sequence) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut output = BufWriter::new(AtomicWriteFile::open(self.folder.join(name))?);
        sequence.write(&mut output)?;
        output.into_inner()?.commit()
    }
}
