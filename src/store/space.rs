//! Gives space back: blobs that nothing names, and plans when the disk is too full to record that.

use std::collections::HashSet;
use std::io;

use super::disk::{Disk, RealDisk};
use super::{Layout, Lock, StoreError, blobs, load, plans};
use reyn_core::plan::Plan;

/// Deletes the `wanted` plans that neither the checkpoint nor the log needs, and counts them. It
/// writes nothing, not even an event. While another process owns the project, it deletes none.
pub fn free_space(layout: &Layout, wanted: impl Fn(&Plan) -> bool) -> Result<usize, StoreError> {
    let Some(_lock) = Lock::take(layout)? else { return Ok(0) };
    let loaded = load::load(layout)?;
    let mut needed: HashSet<_> = loaded.state.unfinished.keys().collect();
    needed.extend(loaded.tail.iter().filter_map(|event| event.subject.plan_id.as_ref()));
    // All are read before any is deleted, since one from a newer reyn refuses the whole.
    let mut spare = Vec::new();
    for dir in layout.plan_dirs().map_err(StoreError::io(&layout.agents_dir()))? {
        let plan = plans::read(layout, &dir, None)?;
        if plan.is_ok_and(|plan| !needed.contains(&plan.header.id) && wanted(&plan)) {
            spare.push(dir);
        }
    }
    let mut disk = RealDisk::new(layout);
    for dir in &spare {
        // Without its snapshot a plan is gone for every reader, so a crash leaves no half of one.
        let removed = disk.remove(&dir.join(plans::SNAPSHOT)).and_then(|()| disk.remove(dir));
        let outputs = layout.outputs_dir(&dir.file_name().unwrap_or_default().to_string_lossy());
        removed.and_then(|()| disk.remove(&outputs)).map_err(StoreError::io(dir))?;
    }
    sweep(&mut disk, layout, []).map_err(StoreError::io(&layout.blobs_dir()))?;
    Ok(spare.len())
}

/// Deletes the blobs that no stored file names, nor any of those `about_to_be_written`.
pub fn sweep<'a>(
    disk: &mut impl Disk,
    layout: &Layout,
    about_to_be_written: impl IntoIterator<Item = &'a [u8]>,
) -> io::Result<()> {
    let dir = layout.blobs_dir();
    let names = layout.list(&dir)?.into_iter();
    let mut unnamed: HashSet<_> = names.filter_map(|(name, _)| name.into_string().ok()).collect();
    for file in about_to_be_written {
        blobs::keep_named(&mut unnamed, file);
    }
    if keep_stored(layout, &mut unnamed).is_none() {
        return Ok(());
    }
    let paths: Vec<_> = unnamed.iter().map(|name| dir.join(name)).collect();
    paths.iter().try_for_each(|path| disk.remove(path))?;
    paths.first().map_or(Ok(()), |path| disk.sync(path))
}

/// `None` if there is nothing to sweep, or a plan cannot be read: it could name any blob.
fn keep_stored(layout: &Layout, unnamed: &mut HashSet<String>) -> Option<()> {
    let mut keep = |path: &_| {
        let file = layout.read(path).ok()?;
        blobs::keep_named(unnamed, file.as_deref().unwrap_or_default());
        (!unnamed.is_empty()).then_some(file.is_some())
    };
    keep(&layout.checkpoint())?;
    let mut stored = Vec::new();
    for dir in layout.plan_dirs().ok()? {
        // A plan that has only just started has no snapshot, and so no blobs.
        if keep(&dir.join(plans::SNAPSHOT))? {
            stored.push(dir);
        }
    }
    stored.iter().all(|dir| plans::is_readable(layout, dir)).then_some(())
}
