//! `run` as one of several processes that a launcher has started.

use resurge::Cluster;
use resurge_cli::{EngineFlags, Failure, Result};

use super::flags::RunFlags;

/// `None` if this is the job's only process.
pub(crate) fn cluster(flags: &RunFlags) -> Result<Option<Cluster>> {
    let processes = flags.engine.processes;
    if processes > 1 {
        return Err(Failure::usage("`run` does not start processes; a launcher does")
            .with_hint(format!("mpirun -n {processes} resurge run ..., without --processes")));
    }
    let Some(cluster) = Cluster::from_env().map_err(super::as_usage)? else { return Ok(None) };
    let (rank, size) = (cluster.rank(), cluster.size());
    if rank >= size {
        return Err(Failure::usage(format!("there is no rank {rank} among {size} processes"))
            .with_hint("ranks counted from 0"));
    }
    if size > 1 && flags.out.is_none() {
        let message = format!("this is one of {size} processes, which cannot print one table");
        return Err(Failure::usage(message).with_hint("--out with a folder that all can reach"));
    }
    let shared = EngineFlags { processes: size, ..flags.engine.clone() };
    shared.check_shared("--parallelism", shared.tasks())?;
    Ok((size > 1).then_some(cluster))
}
