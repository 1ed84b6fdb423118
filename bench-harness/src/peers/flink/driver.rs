//! The JVM that runs `Driver.java`.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::protocol::Opening;
use super::tools::{Installation, Java};
use crate::cli::{Failure, Result};
use crate::process::Supervised;
use crate::{host, interrupt};

/// What Flink's own start scripts open, as far as this job goes.
const OPENED_PACKAGES: [&str; 10] = [
    "java.lang",
    "java.lang.reflect",
    "java.net",
    "java.io",
    "java.nio",
    "sun.nio.ch",
    "java.time",
    "java.util",
    "java.util.concurrent",
    "java.util.concurrent.atomic",
];

/// All that it takes to start a driver.
pub struct Launcher {
    pub java: Java,
    pub installation: Installation,
    pub jar: std::path::PathBuf,
}

/// Dropping this kills the JVM with SIGKILL, and then removes its temporary files.
pub struct Driver {
    process: Supervised,
    folder: TempDir,
}

impl Driver {
    /// The first reply will be the cluster's overview. Temporary files go below `scratch`.
    pub fn start(
        launcher: &Launcher,
        options: &[String],
        opening: &Opening,
        scratch: &Path,
    ) -> Result<Self> {
        let folder = host::scratch_in(scratch)?;
        let log = folder.path().join("log");
        let log = File::create(&log).map_err(|cause| Failure::io("create", &log, cause))?;
        let mut command = java_command(launcher, folder.path());
        command.args(options).arg("resurge.Driver").stderr(log);
        let mut driver = Self { process: Supervised::spawn("Flink", &mut command)?, folder };
        driver.send(opening)?;
        Ok(driver)
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message).expect("an order is plain data");
        self.process.send_line(&line).map_err(|failure| self.with_last_words(failure))
    }

    pub fn reply<T: DeserializeOwned>(&mut self, deadline: Instant) -> Result<T> {
        let line = match self.process.next_line(deadline) {
            Err(failure) if Instant::now() < deadline && interrupt::check().is_ok() => {
                return Err(self.with_last_words(failure));
            }
            line => line?,
        };
        match serde_json::from_str::<Result<T, String>>(&line) {
            Ok(reply) => reply.map_err(|cause| Failure::new(format!("Flink failed: {cause}"))),
            Err(_) => Err(Failure::new(format!("Flink's JVM said: {line}"))),
        }
    }

    /// Has the driver cancel its jobs and delete its checkpoints. Says whether it did.
    pub fn close(&mut self, patience: Duration) -> bool {
        self.process.finish(patience)
    }

    fn with_last_words(&self, failure: Failure) -> Failure {
        let log = std::fs::read(self.folder.path().join("log")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let is_news = |line: &&str| line.contains("Error") || line.contains("Exception");
        match log.lines().rfind(is_news) {
            Some(line) if line.contains("OutOfMemory") => {
                Failure::new(format!("{failure}: {line}")).with_hint("a larger --flink-heap")
            }
            Some(line) => Failure::new(format!("{failure}: {line}")),
            None => failure,
        }
    }
}

fn java_command(launcher: &Launcher, folder: &Path) -> Command {
    let mut class_path = launcher.installation.class_path();
    class_path.extend([":".as_ref(), launcher.jar.as_os_str()]);
    let mut temporary = std::ffi::OsString::from("-Djava.io.tmpdir=");
    temporary.push(folder);
    let mut command = launcher.java.command("java");
    command.current_dir(folder).arg("-cp").arg(class_path).arg(temporary);
    // Standard output carries the replies, and no file is left in /tmp.
    command.args(["-XX:+DisplayVMOutputToStderr", "-Xlog:disable", "-XX:-UsePerfData"]);
    command.arg("-XX:+ExitOnOutOfMemoryError");
    command.args(OPENED_PACKAGES.map(|it| format!("--add-opens=java.base/{it}=ALL-UNNAMED")));
    if std::env::var_os("FLINK_PLUGINS_DIR").is_none() {
        command.env("FLINK_PLUGINS_DIR", launcher.installation.home.join("plugins"));
    }
    command
}
