//! `glob`, and the files that `grep` searches.

use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use super::pattern::{self, Pattern};
use super::reach::{FileAccess, TargetPath};
use super::read::reading;
use super::walk;
use crate::arguments::Arguments;
use crate::{Call, Fallible};
use reyn_protocol::ToolResult;

pub const FILES: usize = 500;

pub fn glob(reach: &FileAccess, arguments: &Arguments) -> Fallible<Call> {
    let given = arguments.required("pattern")?;
    let (target, selection) = FileSelection::new(reach, arguments.optional("path")?, &given)?;
    let reach = reach.clone();
    Ok(reading(target, Some(&given), move |target, unwanted| {
        let reach = reach.renewed();
        let FoundFiles { paths, note } = selection.find(&reach, target, unwanted)?;
        let paths = walk::first(paths.map(|path| reach.show(&path)), FILES);
        let none = || format!("no file in {} matches, ignored ones included", target.shown);
        Ok(ToolResult::ok(format!("{note}{}", paths.unwrap_or_else(none))))
    }))
}

/// The files that a pattern stands for, under a target.
pub struct FileSelection {
    pattern: Pattern,
    /// A file that a bare name names outright.
    named: Option<PathBuf>,
    /// A folder in the pattern that does not exist.
    missing: Option<String>,
}

pub struct FoundFiles<'a> {
    pub paths: Box<dyn Iterator<Item = PathBuf> + 'a>,
    /// A line for the model, or nothing.
    pub note: &'static str,
}

impl FileSelection {
    /// As much of the pattern as names something becomes the target, which is checked like any path.
    pub fn new(
        reach: &FileAccess,
        folder: Option<String>,
        given: &str,
    ) -> Fallible<(TargetPath, Self)> {
        let given = given.trim();
        let mut rest = given.trim_start_matches('/');
        let mut place = if rest == given { folder.unwrap_or_default() } else { "/".to_owned() };
        let (mut named, mut missing) = (None, None);
        while !rest.is_empty() {
            let (part, after) = rest.split_once('/').unwrap_or((rest, ""));
            let inside = |name: &str| Path::new(&place).join(name).to_string_lossy().into_owned();
            let mut paths = [inside(part), inside(&pattern::unescaped(part))].into_iter();
            let Some((found, path)) = paths.find_map(|path| Some((reach.existing(&path)?, path)))
            else {
                missing = (!after.is_empty() && pattern::is_plain(part)).then(|| inside(part));
                break;
            };
            // A bare name is looked for at any depth too.
            if part == given && !found.path.is_dir() {
                let is_link = reach.physical(&reach.root().join(path)).is_symlink();
                named = found.path.file_name().filter(|_| !is_link).map(PathBuf::from);
                break;
            }
            (place, rest) = (path, after.trim_start_matches('/'));
        }
        let target = reach.to_read(if place.is_empty() { "." } else { &place })?;
        if let Some(missing) = missing.as_ref().filter(|_| target.caution.is_some()) {
            return Err(reach.absence(missing));
        }
        let pattern = Pattern::new(if rest.is_empty() { "**" } else { rest }, rest == given);
        Ok((target, Self { pattern, named, missing }))
    }

    /// Looks further each time that it finds nothing, so that "no match" can be believed.
    pub fn find<'a>(
        &'a self,
        reach: &FileAccess,
        target: &'a TargetPath,
        unwanted: &CancellationToken,
    ) -> Fallible<FoundFiles<'a>> {
        let folder = &target.path;
        if !folder.is_dir() {
            let file = self.pattern.matches(folder, false).then(|| folder.clone());
            return Ok(FoundFiles { paths: Box::new(file.into_iter()), note: "" });
        }
        let closed = walk::CLOSED.into_iter().filter(|name| !self.pattern.names(name));
        let named = self.named.as_ref().map(|name| folder.join(name));
        for (is_exact, obeys_ignore_files, note) in [
            (true, true, ""),
            (true, false, "[all of these files are ignored ones]\n"),
            (false, true, "[no file fits the pattern exactly; these differ in depth or case]\n"),
        ] {
            let (pattern, first) = (&self.pattern, named.clone());
            let own_name = Path::new(folder.file_name().unwrap_or_default());
            let matches = move |path: &PathBuf| {
                let inside = path.strip_prefix(folder).unwrap_or(path);
                // A pattern often repeats the folder that it is given with.
                let fits = pattern.matches(inside, is_exact)
                    || (self.missing.is_some()
                        && pattern.matches(&own_name.join(inside), is_exact));
                fits && Some(path) != first.as_ref()
            };
            let files =
                walk::files(folder, obeys_ignore_files, closed.clone().collect(), unwanted.clone());
            let paths = files.map(ignore::DirEntry::into_path).filter(matches);
            let mut paths = named.clone().into_iter().chain(paths).peekable();
            if paths.peek().is_some() {
                return Ok(FoundFiles { paths: Box::new(paths), note });
            }
        }
        match (&self.missing, self.pattern.fault()) {
            (Some(missing), _) => Err(reach.absence(missing)),
            (_, Some(fault)) => Err(fault),
            _ => Ok(FoundFiles { paths: Box::new(std::iter::empty()), note: "" }),
        }
    }
}
