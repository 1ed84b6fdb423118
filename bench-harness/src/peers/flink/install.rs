//! The `install-flink` command. Flink's makers ship its jars in a Python package, so pip fetches
//! them, through whatever mirror and proxy it is set up for. Nothing is installed into Python.

use std::path::{Path, PathBuf};

use clap::Args;
use resurge_cli::{Failure, Result, interrupt, output};

use super::installation::{Installation, VERSION};
use crate::peers::jvm::{self, Java};

const WHEEL_SHA256: &str = "38ece876553286b3a285cf344c2d2038f8a7ca10da5df54d5107250386d64151";
/// The prefixes of the package's files that the job needs.
const MEMBERS: [&str; 4] = [
    "pyflink/lib/flink-dist",
    "pyflink/lib/flink-connector-files",
    "pyflink/lib/log4j",
    "pyflink/licenses",
];

#[derive(Args)]
pub(crate) struct InstallFlags {
    /// Unpack this copy of the apache-flink-libraries package, and fetch nothing
    #[arg(long, value_name = "FILE.whl")]
    from: Option<PathBuf>,
}

pub(crate) fn install(flags: &InstallFlags) -> Result<()> {
    let java = Java::find()?;
    interrupt::catch()?;
    let home = Installation::cached_home()?;
    let installation = match Installation::at(&home).filter(Installation::has_file_sink) {
        Some(installation) => installation,
        None => {
            let folder = jvm::staging()?;
            let wheel = match &flags.from {
                Some(path) => path.canonicalize().map_err(|it| Failure::io("read", path, it))?,
                None => fetch(folder.path())?,
            };
            unpack(&java, &wheel, folder.path(), &home)?
        }
    };
    installation.job_jar(&java)?;
    if std::env::var_os("FLINK_HOME").is_some_and(|home| !home.is_empty()) {
        resurge_cli::notice!(
            "notice: FLINK_HOME is set, and scenarios use that installation instead"
        );
    }
    output::text(&format!("Flink {} is in {}\n", installation.version, home.display()))
}

fn fetch(folder: &Path) -> Result<PathBuf> {
    resurge_cli::notice!("fetching Apache Flink {VERSION} (329 MB)");
    jvm::download("Flink", (&format!("apache-flink-libraries=={VERSION}"), WHEEL_SHA256), folder)?;
    Ok(folder.join(format!("apache_flink_libraries-{VERSION}-py2.py3-none-any.whl")))
}

fn unpack(java: &Java, wheel: &Path, folder: &Path, home: &Path) -> Result<Installation> {
    let mut jar = java.command("jar");
    let unpacked =
        jvm::run("unpack Flink", jar.arg("xf").arg(wheel).args(MEMBERS).current_dir(folder));
    let staged = folder.join("pyflink");
    if Installation::at(&staged).is_none_or(|found| found.version != VERSION) {
        interrupt::check()?;
        return Err(Failure::new(format!(
            "cannot unpack Flink {VERSION} from {}",
            wheel.display()
        ))
        .with_hint(format!("`pip download --no-deps apache-flink-libraries=={VERSION}`")));
    }
    unpacked?;
    // The rename fails if a concurrent install got there first, and then that installation is used.
    let moved = std::fs::rename(&staged, home);
    // An installation by the first release lacks only this jar.
    let connector = format!("lib/flink-connector-files-{VERSION}.jar");
    let _ = std::fs::rename(staged.join(&connector), home.join(&connector));
    Installation::at(home).ok_or_else(|| {
        let cause = moved.err().unwrap_or(std::io::ErrorKind::NotFound.into());
        Failure::io("create", home, cause).with_hint("delete that folder")
    })
}
