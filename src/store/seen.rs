//! `seen.json`: where the project stood when a console last showed it. Losing it costs only that a
//! summary repeats itself, so it is never synced.

use std::fs;
use std::io::{self, Write};

use super::Archive;
use reyn_core::state::LastSeen;

const NAME: &str = "seen.json";

impl Archive {
    pub fn seen(&self) -> LastSeen {
        let path = self.layout().state_dir().join(NAME);
        let bytes = path.is_file().then(|| fs::read(path).ok()).flatten();
        serde_json::from_slice(&bytes.unwrap_or_default()).unwrap_or_default()
    }

    pub fn mark_seen(&self, seen: &LastSeen) -> io::Result<()> {
        let dir = self.layout().state_dir();
        let mut file = tempfile::NamedTempFile::new_in(&dir)?;
        file.write_all(&serde_json::to_vec(seen)?)?;
        file.persist(dir.join(NAME)).map(drop).map_err(|failed| failed.error)
    }
}
