//! The JVM that runs `Driver.java`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use resurge_cli::{Failure, Result, interrupt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::installation::Installation;
use super::protocol::DriverConfig;
use crate::host;
use crate::peers::child::ChildProcess;
use crate::peers::jvm::{self, Java};

/// The JDK packages that Flink's own start scripts open for reflection, as far as this job needs
/// them.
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

/// Begins the error of a job that failed in a JVM that is still sound.
pub(super) const JOB_FAILED: &str = "Flink failed";

/// All that it takes to start a driver.
pub(super) struct Launcher {
    pub java: Java,
    pub installation: Installation,
    pub jar: PathBuf,
    pub connector: Option<PathBuf>,
}

impl Launcher {
    /// A JVM with Flink and the job on its class path.
    pub(super) fn java_command(&self) -> Command {
        let flink = self.installation.class_path().into();
        let mut command = self.java.command("java");
        command
            .arg("-cp")
            .arg(jvm::class_path([&flink, &self.jar].into_iter().chain(&self.connector)));
        command.args(jvm::QUIET);
        command
    }
}

/// Dropping this kills the JVM with SIGKILL, and then removes its temporary files.
pub(super) struct Driver {
    process: ChildProcess,
    folder: TempDir,
}

impl Driver {
    /// The first reply will be the cluster's overview. Temporary files go below `scratch`.
    pub(super) fn start(
        launcher: &Launcher,
        options: &[String],
        driver_config: &DriverConfig,
        scratch: &Path,
    ) -> Result<Self> {
        let folder = host::scratch_in(scratch)?;
        let log = folder.path().join("log");
        let log = File::create(&log).map_err(|cause| Failure::io("create", &log, cause))?;
        let mut command = jvm_command(launcher, folder.path());
        command.args(options).arg("resurge.Driver").stderr(log);
        let mut driver = Self { process: ChildProcess::spawn("Flink", &mut command)?, folder };
        driver.send(driver_config)?;
        Ok(driver)
    }

    pub(super) fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message).expect("a message is plain data");
        self.process.send_line(&line).map_err(|failure| self.with_logged_error(failure))
    }

    pub(super) fn reply<T: DeserializeOwned>(&mut self, deadline: Instant) -> Result<T> {
        let line = match self.process.next_line(deadline) {
            Err(failure) if Instant::now() < deadline && interrupt::check().is_ok() => {
                return Err(self.with_logged_error(failure));
            }
            line => line?,
        };
        match serde_json::from_str::<Result<T, String>>(&line) {
            Ok(reply) => reply.map_err(|cause| Failure::new(format!("{JOB_FAILED}: {cause}"))),
            Err(_) => Err(Failure::new(format!("Flink's JVM said: {line}"))),
        }
    }

    /// Has the driver cancel its jobs and delete its checkpoints. Says whether it did.
    pub(super) fn close(&mut self, timeout: Duration) -> bool {
        self.process.finish(timeout)
    }

    fn with_logged_error(&self, failure: Failure) -> Failure {
        let log = std::fs::read(self.folder.path().join("log")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let is_error = |line: &&str| line.contains("Error") || line.contains("Exception");
        match log.lines().rfind(is_error) {
            Some(line) if line.contains("OutOfMemory") => {
                Failure::new(format!("{failure}: {line}")).with_hint("a larger --flink-heap")
            }
            Some(line) => Failure::new(format!("{failure}: {line}")),
            None => failure,
        }
    }
}

/// A JVM that can run Flink, with its temporary files in `folder`.
pub(super) fn jvm_command(launcher: &Launcher, folder: &Path) -> Command {
    let mut temporary = std::ffi::OsString::from("-Djava.io.tmpdir=");
    temporary.push(folder);
    let mut command = launcher.java_command();
    command.current_dir(folder).arg(temporary);
    command.arg("-XX:+ExitOnOutOfMemoryError");
    command.args(OPENED_PACKAGES.map(|it| format!("--add-opens=java.base/{it}=ALL-UNNAMED")));
    if std::env::var_os("FLINK_PLUGINS_DIR").is_none() {
        command.env("FLINK_PLUGINS_DIR", launcher.installation.home.join("plugins"));
    }
    command
}
