//! The sandbox in which a command may run unasked.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

use super::environment::program;
use reyn_host::config::Config;
use reyn_protocol::text;

/// Other programs' sockets are in `/run` and `/tmp`, and a read-only mount would not close them.
pub(super) const BASE: &str =
    "--unshare-all --cap-drop ALL --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --tmpfs /run";
/// The program, which is known to work here.
#[derive(Debug, Clone)]
pub struct Bubblewrap {
    pub(super) program: PathBuf,
    has_overlays: Arc<OnceLock<bool>>,
}

impl Bubblewrap {
    /// Tries it. The error says why it cannot be used.
    pub async fn find(config: &Config) -> Result<Self, String> {
        if !cfg!(target_os = "linux") {
            return Err("bubblewrap works only on Linux".to_owned());
        }
        let path = program("bwrap", config).ok_or("bubblewrap (bwrap) is not installed")?;
        let mut trial = tokio::process::Command::new(&path);
        trial.args(BASE.split(' ')).args(["--chdir", "/", "/bin/sh", "-c", "echo confined"]);
        let trial = trial.env_clear().stdin(Stdio::null()).kill_on_drop(true).output().await;
        let cause = match trial {
            Ok(ended) if ended.stdout == b"confined\n" => {
                return Ok(Self { program: path, has_overlays: Arc::default() });
            }
            Ok(ended) if ended.stderr.is_empty() => ended.status.to_string(),
            Ok(ended) => text::one_line(&text::decode(&ended.stderr), 200),
            Err(error) => error.to_string(),
        };
        Err(format!("bubblewrap does not work here ({cause})"))
    }

    /// Overlays need bubblewrap 0.11 and Linux 5.11. The first call tries one, on `folder`, and blocks.
    pub(super) fn has_overlays(&self, folder: &Path) -> bool {
        *self.has_overlays.get_or_init(|| {
            let mut trial = Command::new(&self.program);
            trial.args(BASE.split(' ')).arg("--overlay-src").arg(folder);
            trial.args(["--tmp-overlay", "/tmp", "--chdir", "/", "/bin/sh", "-c", ":"]);
            trial
                .env_clear()
                .stdin(Stdio::null())
                .output()
                .is_ok_and(|ended| ended.status.success())
        })
    }
}
