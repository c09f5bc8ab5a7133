//! Waits for an `rm -rf` or `git clean` to end. A file that is put back sooner would make it fail,
//! or be deleted again.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::Layout;

const QUIET: Duration = Duration::from_millis(200);
/// Deleting elsewhere on the disk may have nothing to do with this project, and may never end.
const PATIENCE: Duration = Duration::from_secs(15);

/// Fails if it was the project's own folder that was being deleted.
pub fn wait_out(layout: &Layout) -> io::Result<()> {
    let (project, started) = (layout.project(), Instant::now());
    // When the whole project goes, `.reyn/` may be first, and only the disk shows the rest going.
    let free_inodes =
        || rustix::fs::fstatvfs(project.folder().as_file()).map_or(0, |disk| disk.f_ffree);
    let (mut names, mut free) = (count_names(layout, &layout.dir()), free_inodes());
    while !project.is_deleted() {
        thread::sleep(QUIET);
        let (names_now, free_now) = (count_names(layout, &layout.dir()), free_inodes());
        let goes_on = names_now < names || (free_now > free && started.elapsed() < PATIENCE);
        if !goes_on && !project.is_deleted() {
            return Ok(());
        }
        (names, free) = (names_now, free_now);
    }
    Err(io::Error::other("the project's folder was deleted"))
}

fn count_names(layout: &Layout, dir: &Path) -> usize {
    let names = layout.list(dir).unwrap_or_default();
    let folders = names.iter().filter(|(_, is_folder)| *is_folder);
    names.len() + folders.map(|(name, _)| count_names(layout, &dir.join(name))).sum::<usize>()
}
