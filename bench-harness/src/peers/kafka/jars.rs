//! Kafka's jars, and the `install-kafka` command. `scripts/kafka-broker.sh` fills the same folder
//! from the same list.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use resurge_cli::{Failure, Result, interrupt, output};

use crate::peers::external::JAVA_SOURCES;
use crate::peers::jvm::{self, Java};

const LIST: &str = include_str!("jars.sha256");
const MAVEN_CENTRAL: &str = "https://repo.maven.apache.org/maven2";

/// A line of the list.
struct Jar {
    sha256: &'static str,
    /// Within a Maven repository. It ends with the version and the file's name.
    path: &'static str,
}

impl Jar {
    fn all() -> impl Iterator<Item = Self> {
        LIST.lines()
            .filter_map(|it| it.split_once("  "))
            .map(|(sha256, path)| Self { sha256, path })
    }

    fn of(artifact: &str) -> Self {
        Self::all().find(|jar| jar.part_from_end(2) == artifact).expect("the list has it")
    }

    fn part_from_end(&self, index: usize) -> &'static str {
        self.path.rsplit('/').nth(index).expect("it is a Maven path")
    }

    fn is_for_flink(&self) -> bool {
        self.path.starts_with("org/apache/flink/")
    }

    fn file(&self) -> Result<PathBuf> {
        Ok(home()?.join(self.part_from_end(0)))
    }

    fn installed(&self) -> Result<PathBuf> {
        Some(self.file()?).filter(|file| file.exists()).ok_or_else(|| {
            Failure::new(format!("Kafka is not installed: {} is missing", self.part_from_end(0)))
                .with_hint("`resurge install-kafka`")
        })
    }

    /// The file gets its name only once its sum is right.
    fn fetch(&self, repository: &str, staging: &Path) -> Result<()> {
        let (url, draft) = (format!("{repository}/{}", self.path), staging.join("draft"));
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--silent", "--show-error", "--location", "--retry", "3", "--output"]);
        jvm::run(&format!("fetch {url}"), curl.arg(&draft).arg("--url").arg(&url)).map_err(
            |it| {
                it.with_hint(
                    "install curl, or set MAVEN_REPOSITORY_URL to a mirror of Maven Central",
                )
            },
        )?;
        let sum =
            jvm::run("check a jar", Command::new("sha256sum").arg("draft").current_dir(staging))?;
        if !sum.starts_with(self.sha256) {
            return Err(Failure::new(format!(
                "{url} does not have the pinned SHA-256 sum {}",
                self.sha256
            )));
        }
        let file = self.file()?;
        std::fs::rename(&draft, &file).map_err(|cause| Failure::io("write", &file, cause))
    }
}

fn home() -> Result<PathBuf> {
    Ok(jvm::cache()?.join("kafka"))
}

pub(crate) fn install() -> Result<()> {
    Java::find()?;
    interrupt::catch()?;
    let (home, staging) = (home()?, jvm::staging()?);
    std::fs::create_dir_all(&home).map_err(|cause| Failure::io("create", &home, cause))?;
    let repository = std::env::var("MAVEN_REPOSITORY_URL").ok().filter(|url| !url.is_empty());
    for jar in Jar::all().filter(|jar| jar.installed().is_err()) {
        resurge_cli::notice!("fetching {}", jar.part_from_end(0));
        jar.fetch(repository.as_deref().unwrap_or(MAVEN_CENTRAL), staging.path())?;
    }
    output::text(&format!("Kafka {} is in {}\n", version(), home.display()))
}

fn version() -> &'static str {
    Jar::of("kafka-clients").part_from_end(1)
}

/// This jar has a copy of the Kafka client that the connector was built for.
const FLINK_CONNECTOR: &str = "flink-sql-connector-kafka";

pub(crate) fn flink_connector() -> Result<PathBuf> {
    Jar::of(FLINK_CONNECTOR).installed()
}

pub(crate) fn flink_connector_version() -> &'static str {
    Jar::of(FLINK_CONNECTOR).part_from_end(1)
}

/// Kafka's jars, and some classes of the harness that are compiled against them.
pub(crate) struct Kafka {
    pub java: Java,
    class_path: OsString,
}

impl Kafka {
    /// `name` is what messages call the classes.
    pub(crate) fn with_classes(name: &str, sources: &[(&str, &str)]) -> Result<Self> {
        let jars = Jar::all().filter(|jar| !jar.is_for_flink()).map(|jar| jar.installed());
        let (java, mut jars) = (Java::find()?, jars.collect::<Result<Vec<_>>>()?);
        let sources = [&JAVA_SOURCES, sources].concat();
        jars.push(java.jar(name, &sources, (&jvm::class_path(&jars), version()))?);
        Ok(Self { java, class_path: jvm::class_path(jars) })
    }

    /// A JVM that runs in `folder`.
    pub(crate) fn command(&self, folder: &Path) -> Command {
        let mut command = self.java.command("java");
        command.current_dir(folder).arg("-cp").arg(&self.class_path).args(jvm_options());
        command
    }
}

/// They keep a JVM quiet, and its temporary files in its own folder.
pub(crate) fn jvm_options() -> impl Iterator<Item = String> {
    let level = std::env::var("KAFKA_LOG_LEVEL").unwrap_or("off".into());
    let own = [
        "-Djava.io.tmpdir=.",
        "-XX:+ExitOnOutOfMemoryError",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
    ];
    let fixed = jvm::QUIET.into_iter().chain(own).map(String::from);
    fixed.chain([format!("-Dorg.slf4j.simpleLogger.defaultLogLevel={level}")])
}
