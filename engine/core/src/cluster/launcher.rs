//! This process's place among a job's processes, and how launchers tell it.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};

/// For each launcher, the variables with the rank and the size. The innermost launcher comes first.
const LAUNCHERS: [(&str, &str); 4] = [
    ("RESURGE_RANK", "RESURGE_PROCESSES"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    // A batch script has a rank too, but only a step started by `srun` has this size.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    // An indexed Job does not tell its pods how many they are.
    ("JOB_COMPLETION_INDEX", "RESURGE_PROCESSES"),
];
const ADDRESS: &str = "RESURGE_ADDRESS";

/// Makes a job one of several equal processes that a launcher starts, and restarts.
///
/// They find each other through the state folder, which all must reach. Rank 0 coordinates, and
/// commits the sinks. If one process fails, all do. Their traffic is not encrypted.
///
/// ```
/// # use resurge::connectors::{Discard, Generator};
/// use resurge::{Cluster, Config, Dataflow};
///
/// # let scratch = tempfile::tempdir().unwrap();
/// # let shared = scratch.path();
/// let flow = Dataflow::new("alone, or under mpirun");
/// flow.source("numbers", Generator::new(100, |n| n)).rebalance().sink("nowhere", Discard::new());
/// flow.start(Config::default().state_dir(shared).cluster(Cluster::from_env()?))?.wait()?;
/// # Ok::<(), resurge::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Cluster {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) address: IpAddr,
    pub(crate) silence: Duration,
    pub(crate) start_timeout: Duration,
    pub(crate) agreed: String,
}

impl Cluster {
    /// Process `rank`, counted from 0, of `size`.
    pub fn new(rank: usize, size: usize) -> Self {
        let (silence, start_timeout) = (Duration::from_secs(10), Duration::from_secs(120));
        let (address, agreed) = (Ipv4Addr::LOCALHOST.into(), String::new());
        Self { rank, size, address, silence, start_timeout, agreed }
    }

    /// What Open MPI, Slurm or a Kubernetes indexed Job says, or else `RESURGE_RANK` and
    /// `RESURGE_PROCESSES`. The address is `RESURGE_ADDRESS`. `None` without a launcher.
    pub fn from_env() -> Result<Option<Self>> {
        Self::from_variables(|name| {
            std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
        })
    }

    /// The address to listen on, at which the others can reach this process. Loopback by default.
    pub fn address(self, address: IpAddr) -> Self {
        Self { address, ..self }
    }

    /// How long another process may be silent before the job fails: 10 seconds by default.
    pub fn silence_timeout(self, silence: Duration) -> Self {
        Self { silence, ..self }
    }

    /// How long each step of a start waits for the other processes: 2 minutes by default.
    pub fn start_timeout(self, patience: Duration) -> Self {
        Self { start_timeout: patience, ..self }
    }

    /// Refuses to start unless every process gives the same text. The engine compares the job's
    /// operators and types itself, so this is for what it cannot see, such as a source's settings.
    /// A refusal shows the texts.
    pub fn agree_on(self, settings: impl Into<String>) -> Self {
        Self { agreed: settings.into(), ..self }
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many processes there are.
    pub fn size(&self) -> usize {
        self.size
    }

    pub(super) fn check(&self) -> Result<()> {
        let refuse = |message, hint| Err(Error::new(ErrorKind::Config, message).with_hint(hint));
        if self.address.is_unspecified() {
            let message = format!("other processes cannot reach this one at {}", self.address);
            return refuse(message, "one address of this machine in RESURGE_ADDRESS");
        }
        if self.silence.is_zero() || self.start_timeout.is_zero() {
            return refuse("a cluster's timeouts cannot be 0".into(), "some seconds");
        }
        Ok(())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        fn parse<T: std::str::FromStr>(
            name: &str,
            value: Option<String>,
            wanted: &str,
        ) -> Result<Option<T>> {
            let refuse = |value| {
                Error::new(ErrorKind::Config, format!("{name} is {value:?}")).with_hint(wanted)
            };
            value.map(|value| value.trim().parse().map_err(|_| refuse(value))).transpose()
        }
        let number = |name| parse::<usize>(name, variable(name), "a whole number");
        for (rank, size) in LAUNCHERS {
            if let (Some(rank), Some(size)) = (number(rank)?, number(size)?) {
                let address = parse(ADDRESS, variable(ADDRESS), "an IP address of this machine")?;
                let cluster = Self::new(rank, size);
                return Ok(Some(match address {
                    Some(address) => cluster.address(address),
                    None => cluster,
                }));
            }
        }
        match ["RESURGE_RANK", "RESURGE_PROCESSES"].map(|name| variable(name).is_some()) {
            [false, false] => Ok(None),
            _ => Err(Error::new(
                ErrorKind::Config,
                "only one of a rank and a number of processes is set",
            )
            .with_hint("set both RESURGE_RANK and RESURGE_PROCESSES, or neither")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Option<Cluster>> {
        Cluster::from_variables(|name| {
            variables.iter().find(|(set, _)| *set == name).map(|(_, value)| (*value).into())
        })
    }

    #[test]
    fn each_launcher_gives_rank_and_size() {
        for (rank, size) in LAUNCHERS {
            let cluster = read(&[(rank, "2"), (size, "3"), (ADDRESS, "10.0.0.7")]).unwrap();
            assert_eq!(cluster, Some(Cluster::new(2, 3).address([10, 0, 0, 7].into())));
        }
    }

    #[test]
    fn a_batch_script_is_no_cluster_and_half_a_setting_is_refused() {
        assert_eq!(read(&[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "4")]).unwrap(), None);
        assert!(read(&[("RESURGE_PROCESSES", "2")]).is_err());
        let error = read(&[("RESURGE_RANK", "one"), ("RESURGE_PROCESSES", "2")]).unwrap_err();
        assert_eq!(error.to_string(), "RESURGE_RANK is \"one\"");
    }
}
