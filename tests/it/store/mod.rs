//! What can happen to the files under `.reyn/`, and to the folder that holds them.

mod deleted;
mod moved;
mod newer;
mod recorded_changes;
mod recorded_items;
mod space;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::plans::{output, step};
use crate::support::{Gate, Model};

/// Answers each step, and `b` once the gate is open.
fn holding_b() -> (Model, Gate) {
    let gate = Gate::new();
    let held = gate.clone();
    let model = Model::start(move |request| match step(request) {
        "b" => output(request).after(&held),
        _ => output(request),
    });
    (model, gate)
}

fn files_under(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(files_under(&path));
        } else {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    files
}
