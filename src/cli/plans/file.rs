//! Plan files: finding, reading and writing them.

use std::path::{Path, PathBuf};

use crate::cli::{Failure, input};
use reyn_core::plan::{Graph, keys, spelling};
use reyn_host::config::{Config, Node, values_as_written};
use reyn_protocol::{PlanKeys, PlanSpec, text};

const SAVED: &str = ".agents/plans";
const ENDINGS: [&str; 3] = ["yaml", "yml", "json"];

/// `file`, or where there is none, the saved plan that is called `name`.
pub fn find(config: &Config, file: PathBuf, name: &Path) -> Result<PathBuf, Failure> {
    if file == Path::new("-") || (file.exists() && !file.is_dir()) || name.components().count() != 1
    {
        return Ok(file);
    }
    let folders = [config.project.root().join(SAVED), config.user.home.join(SAVED)];
    let all =
        folders.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let is_plan = |path: &PathBuf| {
        path.extension().is_some_and(|own| ENDINGS.iter().any(|end| own.eq_ignore_ascii_case(end)))
    };
    let saved: Vec<_> = all.filter(is_plan).collect();
    let spelling = |name: &std::ffi::OsStr| text::composed(&name.to_string_lossy()).to_lowercase();
    let is_named = |path: &&PathBuf| {
        [path.file_stem(), path.file_name()]
            .into_iter()
            .flatten()
            .any(|own| spelling(own) == spelling(name.as_ref()))
    };
    match saved.iter().find(is_named) {
        Some(found) => Ok(found.clone()),
        None if saved.is_empty() => Ok(file),
        None => {
            let names: std::collections::BTreeSet<_> =
                saved.iter().filter_map(|path| path.file_stem()?.to_str()).collect();
            let (name, names) = (name.display(), text::list(names));
            Err(Failure::Usage(format!(
                "{name} is no file, and no plan in {SAVED}; those are: {names}"
            )))
        }
    }
}

/// Also gives any warnings.
pub fn read_file(file: &Path) -> Result<(PlanSpec, Vec<String>), Failure> {
    let name = file.to_string_lossy();
    let invalid = |cause| Failure::Usage(format!("{name} is not a valid plan: {cause}"));
    let source = input::read_file(file)?;
    let mut warnings = Vec::new();
    // A large plan is written by a program. Its exact JSON needs no leniency and no line numbers,
    // which would take most of the time before its first step.
    let mut spec = if let Ok(spec) = serde_json::from_str(&source) {
        spec
    } else {
        let document = Node::parse(&source, &name)?;
        if document.is_null() {
            return Err(invalid("it is empty; a plan has a goal and steps".to_owned()));
        }
        warnings = document.cut_texts(&source);
        let keys: PlanKeys = document.read(&mut Vec::new())?;
        keys.resolve().map_err(|fault| invalid(fault.to_string()))?
    };
    Graph::new(&spec).map_err(|fault| invalid(fault.0))?;
    match spelling::restore(&mut spec, || values_as_written(&source))
        .and_then(|()| keys::check(&spec))
    {
        Ok(()) => Ok((spec, warnings)),
        Err(mistake) => {
            Err(Node::parse(&source, &name)?.nearest(&mistake.path()).error("", mistake).into())
        }
    }
}

pub fn write_file(file: &Path, spec: &PlanSpec) -> Result<(), Failure> {
    let content = if file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json")) {
        serde_json::to_string_pretty(spec).map_err(std::io::Error::from)? + "\n"
    } else {
        as_yaml(spec)?
    };
    crate::cli::output::create_file(file, &content)
}

pub fn as_yaml(spec: &PlanSpec) -> std::io::Result<String> {
    serde_yaml::to_string(spec).map_err(std::io::Error::other)
}
