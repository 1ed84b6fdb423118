//! The `check-peer` command: short, slow runs of `failover` that show whether a peer conforms.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, FromArgMatches};
use resurge_cli::{Failure, Result, interrupt, output, units};

use crate::host;
use crate::peers::external::{External, UserCommand};
use crate::scenario::{Failover, Peer, Trial, command_words};

const COMMON_FLAGS: &str = "--rate 2k --duration 2s --checkpoint-every 200ms --keys 500";
/// What each run shows, and its flags.
const CASES: [(&str, &str); 2] = [
    ("keys in turn, through one kill", "--seed 1"),
    ("Zipf's keys, through two kills", "--seed 7 --key-distribution zipf --faults 2"),
];

#[derive(Args)]
pub(crate) struct CheckPeerFlags {
    /// What starts the peer, as in --peer
    #[arg(value_name = "COMMAND")]
    command: String,
    /// Give up on a run after this long
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = units::positive_duration)]
    timeout: Duration,
    /// Where the runs' folders go
    #[arg(long, value_name = "DIR", default_value = ".")]
    work_dir: PathBuf,
}

pub(crate) fn run(flags: &CheckPeerFlags) -> Result<()> {
    let words = command_words(&flags.command).map_err(Failure::usage)?;
    let mut peer = External::new(Box::new(UserCommand(words)), None);
    interrupt::catch()?;
    for (case, own_flags) in CASES {
        let line = ["failover", COMMON_FLAGS, own_flags].join(" ");
        let matches = Failover::augment_args(clap::Command::new("failover"))
            .try_get_matches_from(line.split(' '))?;
        let scratch = host::scratch_in(&flags.work_dir)?;
        let trial = Trial { scratch: scratch.path(), deadline: Instant::now() + flags.timeout };
        let measurement = peer.measure(&Failover::from_arg_matches(&matches)?, &trial)?;
        if !measurement.audit.is_clean() {
            return Err(Failure::new(format!(
                "with {case}, the audit failed: {}",
                measurement.audit
            ))
            .with_hint("compare the peer's keys with the test vectors in docs/peer-protocol.md"));
        }
        if !measurement.metrics.contains_key("detected_s") {
            return Err(Failure::new("the peer never said `restarting`")
                .with_hint("say it as soon as a restart begins"));
        }
        output::text(&format!("ok: {case}: {}\n", measurement.audit))?;
    }
    output::text("the peer conforms\n")
}
