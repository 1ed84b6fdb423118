//! Spark Structured Streaming as a peer in `failover`, and the `install-spark` command.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;
use resurge_cli::{Failure, Result, interrupt, output};
use serde_json::{Value, json};

use super::external::{JAVA_SOURCES, Launch, Launches};
use super::jvm::{self, Java};
use crate::results::Params;
use crate::scenario::{Failover, params};

const VERSION: &str = "4.2.1";
const PACKAGE_SHA256: &str = "d79b7c8ee41e66a9202fe6f600ca90b931ca571ae9dbdf31c58d2672e5102da0";
const SOURCES: [(&str, &str); 2] = [
    ("SparkLauncher.java", include_str!("SparkLauncher.java")),
    ("PacedTable.java", include_str!("PacedTable.java")),
];
/// The JDK packages that Spark's own start scripts open, as far as its driver needs them here.
const OPENED_PACKAGES: [&str; 7] = [
    "java.lang",
    "java.lang.invoke",
    "java.nio",
    "java.net",
    "java.util",
    "sun.nio.ch",
    "jdk.internal.ref",
];

#[derive(Args)]
pub(crate) struct InstallFlags {
    /// Unpack this copy of the pyspark package, and fetch nothing
    #[arg(long, value_name = "FILE.tar.gz")]
    from: Option<PathBuf>,
}

fn home() -> Result<PathBuf> {
    Ok(jvm::cache()?.join(format!("spark-{VERSION}")))
}

/// Spark's makers ship its jars in a Python package. Nothing is installed into Python.
pub(crate) fn install(flags: &InstallFlags) -> Result<()> {
    let home = home()?;
    Java::find()?;
    interrupt::catch()?;
    if !home.exists() {
        let (folder, name) = (jvm::staging()?, format!("pyspark-{VERSION}"));
        if flags.from.is_none() {
            resurge_cli::notice!("fetching Apache Spark {VERSION} (450 MB)");
            jvm::download(
                "Spark",
                (&format!("pyspark=={VERSION}"), PACKAGE_SHA256),
                folder.path(),
            )?;
        }
        let package = flags.from.clone().unwrap_or(folder.path().join(format!("{name}.tar.gz")));
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--force-local", "--file"])
            .arg(package)
            .arg("--directory")
            .arg(folder.path());
        jvm::run(
            "unpack Spark",
            tar.args(["deps/jars", "deps/licenses"].map(|it| format!("{name}/{it}"))),
        )?;
        std::fs::rename(folder.path().join(name).join("deps"), &home)
            .map_err(|cause| Failure::io("create", &home, cause))?;
    }
    SparkLauncher::new()?;
    output::text(&format!("Spark {VERSION} is in {}\n", home.display()))
}

pub(crate) fn launches(is_on_topics: bool) -> Result<Launches> {
    if is_on_topics {
        return Err(Failure::usage("spark does not run on topics")
            .with_hint("measure it in a `failover` without --topics and kafka-streams"));
    }
    Ok(vec![Box::new(SparkLauncher::new()?)])
}

struct SparkLauncher {
    java: Java,
    jars: PathBuf,
    jar: PathBuf,
}

impl SparkLauncher {
    fn new() -> Result<Self> {
        let (java, jars) = (Java::find()?, home()?.join("jars"));
        if !jars.exists() {
            return Err(Failure::new("Spark is not installed").with_hint("`resurge install-spark`"));
        }
        let jar = java.jar(
            "Spark",
            &[&JAVA_SOURCES[..], &SOURCES].concat(),
            (jars.join("*").as_os_str(), VERSION),
        )?;
        Ok(Self { java, jars, jar })
    }
}

/// docs/failover.md gives the reasons.
fn settings(point: &Failover) -> Value {
    const STATE: &str = "org.apache.spark.sql.execution.streaming.state";
    let provider = if point.state_size.is_some() { "RocksDB" } else { "HDFSBacked" };
    json!({
        "spark.sql.shuffle.partitions": point.from.to_string(),
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.streaming.stateStore.providerClass": format!("{STATE}.{provider}StateStoreProvider"),
        "spark.sql.streaming.stateStore.rocksdb.changelogCheckpointing.enabled": "true",
        "spark.sql.streaming.stateStore.rocksdb.trackTotalNumberOfRows": "false",
        "spark.sql.streaming.stateStore.rocksdb.blockCacheSizeMB": "512",
        "spark.sql.streaming.stateStore.maintenanceInterval": "10s",
        "spark.sql.streaming.noDataMicroBatches.enabled": "false",
        "spark.sql.streaming.checkpoint.fileChecksum.enabled": "false",
        "spark.sql.streaming.checkpointFileManagerClass":
            "org.apache.spark.sql.execution.streaming.checkpointing.FileSystemBasedCheckpointFileManager",
        "spark.executor.heartbeatInterval": "200ms",
        "spark.storage.blockManagerHeartbeatTimeoutMs": "3s",
        "spark.network.timeoutInterval": "1s",
        "spark.shuffle.io.maxRetries": "0",
        "spark.task.maxFailures": "100",
        "spark.stage.maxConsecutiveAttempts": "100",
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
    })
}

impl Launch for SparkLauncher {
    fn command(&self, point: &Failover, folder: &Path) -> Result<Command> {
        // Workers write below Spark's home, so each trial has one of its own.
        let link = folder.join("jars");
        std::os::unix::fs::symlink(&self.jars, &link)
            .map_err(|cause| Failure::io("create", &link, cause))?;
        let class_path = OsString::from_iter([
            self.jars.join("*").as_os_str(),
            ":".as_ref(),
            self.jar.as_os_str(),
        ]);
        let mut command = self.java.command("java");
        command.current_dir(folder).env("SPARK_HOME", folder).env("SPARK_LOCAL_DIRS", folder);
        command.envs([
            ("SPARK_SCALA_VERSION", "2.13"),
            ("SPARK_LOCAL_IP", "127.0.0.1"),
            ("SPARK_LOCAL_HOSTNAME", "127.0.0.1"),
        ]);
        command.arg("-cp").arg(class_path).args(["-XX:-UsePerfData", "-Djava.io.tmpdir=."]);
        command.args(OPENED_PACKAGES.map(|it| format!("--add-opens=java.base/{it}=ALL-UNNAMED")));
        command.arg("resurge.SparkLauncher").arg(&self.jar).arg(settings(point).to_string());
        Ok(command)
    }

    fn params(&self, point: &Failover) -> Params {
        params(json!({"spark": settings(point), "jvm": {"version": self.java.version}}))
    }
}
