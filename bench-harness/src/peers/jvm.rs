//! What the peers on the JVM share: finding Java, compiling a job, and the cache of installations.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use resurge_cli::{Failure, Result, interrupt};
use tempfile::TempDir;

use crate::scenario::flink_flags::Collector;

const LEAST_JAVA: u32 = 17;
/// With these, standard output carries only replies, and no file is left in /tmp.
pub(crate) const QUIET: [&str; 3] =
    ["-XX:+DisplayVMOutputToStderr", "-Xlog:disable", "-XX:-UsePerfData"];

/// A JDK: the one in `JAVA_HOME`, or else the one on the path.
pub(crate) struct Java {
    folder: PathBuf,
    pub version: String,
}

impl Java {
    pub(crate) fn find() -> Result<Self> {
        let home = variable("JAVA_HOME");
        let folder = home.as_ref().map_or(PathBuf::new(), |home| home.join("bin"));
        let place =
            home.map_or("on the path".into(), |it| format!("in JAVA_HOME ({})", it.display()));
        let unusable = |problem: String| {
            Failure::new(format!(
                "this engine needs a JDK, {LEAST_JAVA} or newer: {problem} {place}"
            ))
            .with_hint("install one, such as Debian's openjdk-17-jdk-headless, or set JAVA_HOME")
        };
        let output = Command::new(folder.join("javac")).arg("--version").output().ok();
        let output = output.ok_or_else(|| unusable("there is no javac".into()))?.stdout;
        let version =
            String::from_utf8_lossy(&output).trim().trim_start_matches("javac ").to_owned();
        if numbers(&version).first().is_none_or(|&major| major < LEAST_JAVA) {
            return Err(unusable("javac is older".into()));
        }
        Ok(Self { folder, version })
    }

    /// One of the JDK's programs.
    pub(crate) fn command(&self, program: &str) -> Command {
        Command::new(self.folder.join(program))
    }

    /// A job's jar, compiled on first use against that version of `engine`, and kept in the cache.
    pub(crate) fn jar(
        &self,
        engine: &str,
        sources: &[(&str, &str)],
        (class_path, version): (&OsStr, &str),
    ) -> Result<PathBuf> {
        let mut hasher = DefaultHasher::new();
        (sources, version, class_path).hash(&mut hasher);
        let jar =
            cache()?.join(format!("{}-job-{:016x}.jar", engine.to_lowercase(), hasher.finish()));
        if jar.exists() {
            return Ok(jar);
        }
        resurge_cli::notice!("compiling the {engine} job");
        let folder = staging()?;
        let mut javac = self.command("javac");
        javac.args([
            "--release",
            &LEAST_JAVA.to_string(),
            "-proc:none",
            "-nowarn",
            "-d",
            "classes",
        ]);
        javac.arg("-cp").arg(class_path);
        for (name, source) in sources {
            let path = folder.path().join(name);
            std::fs::write(&path, source).map_err(|cause| Failure::io("write", &path, cause))?;
            javac.arg(name);
        }
        run(&format!("compile the {engine} job"), javac.current_dir(&folder))?;
        let mut pack = self.command("jar");
        run(
            &format!("pack the {engine} job"),
            pack.args(["cf", "job.jar", "-C", "classes", "."]).current_dir(&folder),
        )?;
        std::fs::rename(folder.path().join("job.jar"), &jar)
            .map_err(|cause| Failure::io("write", &jar, cause))?;
        Ok(jar)
    }
}

/// The options for a fixed heap whose pages are all mapped before the first job.
pub(crate) fn fixed_heap(bytes: u64, collector: Collector) -> Vec<String> {
    let heap = ["s", "x"].map(|end| format!("-Xm{end}{}m", bytes >> 20));
    let rest = [collector.jvm_option(), "-XX:+AlwaysPreTouch", "-XX:+UseTransparentHugePages"];
    heap.into_iter().chain(rest.map(String::from)).collect()
}

pub(crate) fn class_path(parts: impl IntoIterator<Item = impl AsRef<OsStr>>) -> OsString {
    Vec::from_iter(parts.into_iter().map(|part| part.as_ref().to_owned())).join(OsStr::new(":"))
}

/// A scratch folder in the cache, from which finished work moves into place in one step.
pub(crate) fn staging() -> Result<TempDir> {
    let cache = cache()?;
    std::fs::create_dir_all(&cache).and_then(|()| tempfile::tempdir_in(&cache)).map_err(|cause| {
        Failure::io("write to", &cache, cause).with_hint("set XDG_CACHE_HOME to another folder")
    })
}

/// Runs a tool to its end, and returns what it printed. `purpose` completes "cannot …".
pub(crate) fn run(purpose: &str, command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output();
    interrupt::check()?;
    let problem = match output {
        Ok(output) if output.status.success() => {
            return Ok(String::from_utf8_lossy(&output.stdout).into());
        }
        Ok(output) => format!("{}\n{}", output.status, String::from_utf8_lossy(&output.stderr)),
        Err(cause) => cause.to_string(),
    };
    Err(Failure::new(format!("cannot {purpose}: {program}: {}", problem.trim_end())))
}

pub(crate) fn cache() -> Result<PathBuf> {
    let caches = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let caches = caches.ok_or_else(|| {
        Failure::new("cannot find your cache folder").with_hint("set XDG_CACHE_HOME")
    });
    Ok(caches?.join("resurge"))
}

/// The path in an environment variable, made absolute because the tools run in other folders.
pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    std::path::absolute(std::env::var_os(name)?).ok()
}

/// The numbers that a version begins with.
pub(crate) fn numbers(version: &str) -> Vec<u32> {
    version.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}

/// Has pip fetch one package into `folder`, through whatever mirror and proxy it is set up for.
pub(crate) fn download(engine: &str, (package, sha256): (&str, &str), folder: &Path) -> Result<()> {
    let wanted = folder.join("requirements.txt");
    let line = format!("{package} --hash=sha256:{sha256}\n");
    std::fs::write(&wanted, line).map_err(|cause| Failure::io("write", &wanted, cause))?;
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "download", "--no-deps", "--no-cache-dir"]);
    pip.arg("--requirement").arg(&wanted).arg("--dest").arg(folder).env("TMPDIR", folder);
    let fetched = run(&format!("fetch {engine}"), pip.stdout(std::io::stderr()));
    fetched
        .map(drop)
        .map_err(|it| it.with_hint("install pip (Debian's python3-pip), or use --from"))
}
