//! One attempt of a simulated job, and the checks when it is over.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use super::plan::{AttemptPlan, End};
use super::scheduler::{Launch, Scheduler};
use super::script::Step;
use super::world::{Faults, Shared};
use super::{Checked, Simulation, audit, job};
use crate::io::Disk;
use crate::memory::Pool;
use crate::metrics::Rare;
use crate::runtime::{Report, Request};
use crate::store::Folder;
use crate::{
    CheckpointInfo, Config, Error, ErrorKind, JobEvent, RecoveryCheckpoints, Result, Stats,
    Throttle,
};

/// An attempt that takes this many turns is stuck. A healthy one takes far fewer.
const TURNS_MAX: u64 = 3_000_000;

/// What is known of an attempt when it is over.
#[derive(Default)]
pub(super) struct AttemptOutcome {
    pub checkpoints: Vec<CheckpointInfo>,
    pub stats: Stats,
    pub memory_bytes: u64,
    /// Whether a task of any process has compacted its state.
    has_compacted: bool,
    /// Whether it finished or stopped, and tidied up after itself.
    pub tidy: bool,
    /// The savepoint with which it stopped.
    saved_to: Option<PathBuf>,
    /// The savepoint after which it went on.
    pub copied_to: Option<PathBuf>,
    /// Why a checkpoint, a stop or a savepoint failed.
    refusals: Shared<Vec<Error>>,
}

impl Simulation {
    pub(super) fn run_attempt(&mut self, plan: &AttemptPlan) -> Checked<AttemptOutcome> {
        self.summary.attempts += 1;
        self.world.begin(plan.faults.clone());
        let (disk, mut pools, mut outcome) =
            (self.disk.mounted(), Vec::new(), AttemptOutcome::default());
        let failure = self.run(plan, self.mount(disk.clone()), &mut pools, &mut outcome).err();
        let excused = |error: &Error| match error.kind() {
            ErrorKind::Io | ErrorKind::Peer => self.world.has_injected(),
            ErrorKind::Locked => matches!(plan.end, End::Superseded(_)),
            ErrorKind::Cancelled => matches!(plan.end, End::Cancel(_)),
            ErrorKind::Other => {
                let Faults { lost_notices, hung_commits, .. } = plan.faults;
                lost_notices + hung_commits > 0 && error.to_string().contains("took longer")
            }
            _ => false,
        };
        let (attempt, refusals) = (self.summary.attempts, outcome.refusals.get().clone());
        let blame = |violation: String| format!("in attempt {attempt}: {violation}");
        if let Some(error) = failure.iter().chain(&refusals).find(|error| !excused(error)) {
            return Err(blame(error.to_string()));
        }
        if pools.iter().any(|pool| pool.outstanding() > 0) || disk.has_open_spill_files() {
            return Err(blame("a segment or a spill file outlived the job".into()));
        }
        self.check_costs(plan, &outcome).map_err(blame)?;
        check_pauses(plan, &outcome.checkpoints).map_err(blame)?;
        self.summary.checkpoints += outcome.checkpoints.len() as u64;

        let tidy = outcome.tidy && !self.world.has_injected();
        self.world.begin(Faults::default());
        audit::store(&self.folder(&self.state_dir), tidy && plan.end == End::Never)
            .map_err(blame)?;
        if plan.power_cut {
            self.disk.cut_power();
            audit::store(&self.folder(&self.state_dir), false).map_err(blame)?;
        }
        if let Some(dir) = &outcome.copied_to {
            audit::savepoint(&self.folder(dir)).map_err(blame)?;
        }
        if self.savepoint.as_ref().is_some_and(|(dir, hash)| self.fingerprint(dir) != *hash) {
            return Err(blame("the savepoint was changed".into()));
        }
        if let Some(dir) = outcome.saved_to.take() {
            self.state_dir = self.place(&format!("state-{attempt}"));
            self.savepoint = Some((dir.clone(), self.fingerprint(&dir)));
        }
        Ok(outcome)
    }

    pub(super) fn folder(&self, dir: &std::path::Path) -> Folder {
        Folder::new(self.mount(self.disk.clone()), dir, self.script.segment_bytes)
    }

    /// Checks the bounds of I9 and I11.
    fn check_costs(&self, plan: &AttemptPlan, outcome: &AttemptOutcome) -> Checked {
        let AttemptOutcome { checkpoints, stats, memory_bytes, .. } = outcome;
        if stats.source_segments_peak > 1 {
            return Err(format!("a filter held {} source segments", stats.source_segments_peak));
        }
        // Where nothing was processed, no state has changed and no record is half gathered.
        // A task that is short of memory may still compact, and so write its state again.
        let bounded = plan.config.recovery_checkpoints == RecoveryCheckpoints::Refer
            && stats.processed_records == 0;
        let bound = memory_bytes + stats.spilled_bytes * 2;
        match checkpoints.iter().find(|info| {
            bounded
                && plan.rate == Some(0)
                && !self.script.steps.contains(&Step::Rebalance)
                && info.written_bytes > bound + u64::from(outcome.has_compacted) * info.state_bytes
        }) {
            Some(info) => {
                Err(format!("{info:?} wrote more than the slab and the spill, {bound} bytes"))
            }
            None => Ok(()),
        }
    }

    fn configure(
        &self,
        plan: &AttemptPlan,
        completed: Shared<Vec<CheckpointInfo>>,
        refusals: Shared<Vec<Error>>,
    ) -> Config {
        let config = plan.config.clone().state_dir(&self.state_dir);
        let config = config.on_event(move |event| match event {
            JobEvent::CheckpointCompleted(info) => completed.get().push(info.clone()),
            JobEvent::CheckpointFailed { error, .. } => refusals.get().push(error.clone()),
            _ => {}
        });
        match &self.savepoint {
            Some((dir, _)) => config.from_savepoint(dir),
            None => config,
        }
    }

    pub(super) fn run(
        &self,
        plan: &AttemptPlan,
        disk: Arc<dyn Disk>,
        pools: &mut Vec<Pool>,
        outcome: &mut AttemptOutcome,
    ) -> Result<()> {
        let throttle = plan.rate.map_or_else(Throttle::unlimited, Throttle::per_second);
        let graph = &|| {
            job::describe(&self.script, &self.published_log, &throttle, self.summary.attempts)
                .into_graph()
                .map(Arc::new)
        };
        let (completed, segment_bytes) = (Shared::new(Vec::new()), self.script.segment_bytes);
        let (config, folder) = (
            self.configure(plan, completed.clone(), outcome.refusals.clone()),
            Folder::new(disk.clone(), &self.state_dir, segment_bytes),
        );
        let launch = Launch { graph, config, disk, folder, segment_bytes };
        let Some(mut scheduler) = Scheduler::start(&self.world, plan, launch, pools)? else {
            return Ok(());
        };
        outcome.memory_bytes = scheduler.memory_bytes;
        let compactions = Rare::StateCompacted.visits();

        let ((sender, answers), reporter) = (mpsc::channel(), scheduler.links.reporter.clone());
        let ask = |name: Option<&str>, stop| {
            let savepoint = name.map(|it| self.place(&format!("{it}-{}", self.summary.attempts)));
            let (sender, dir) = (sender.clone(), savepoint.clone());
            let reply = Box::new(move |answer| drop(sender.send((answer, dir, stop))));
            reporter.send(Report::Requested(Request { savepoint, stop, reply }));
        };
        let (mut turn, mut completed_as_owner) = (0, usize::MAX);
        while !scheduler.controller.has_ended() && !self.world.is_dead() {
            match plan.end {
                End::Crash(last) if turn == last => break,
                End::AfterCheckpoints(enough) if completed.get().len() as u64 >= enough => break,
                End::Superseded(last) if turn == last => {
                    // A checkpoint that is already durable may still be committed.
                    let durable = usize::from(scheduler.controller.is_committing());
                    completed_as_owner = completed.get().len() + durable;
                    self.supersede()?;
                }
                End::Cancel(last) if turn == last => {
                    scheduler.links.reporter.send(Report::Failed(Error::cancelled()))
                }
                End::Stop { turn: last, savepoint: saves } if turn == last => {
                    ask(saves.then_some("savepoint"), true)
                }
                _ => {}
            }
            if plan.savepoint_turn == Some(turn) {
                ask(Some("copy"), false);
            }
            turn += 1;
            if !scheduler.turn() || turn == TURNS_MAX {
                return Err(super::sink::violation(format!("the job is stuck after {turn} turns")));
            }
        }
        if completed.get().len() > completed_as_owner {
            return Err(super::sink::violation(
                "a superseded attempt completed a checkpoint".into(),
            ));
        }
        outcome.has_compacted = Rare::StateCompacted.visits() > compactions;
        (outcome.checkpoints, outcome.stats) = (completed.get().clone(), scheduler.links.stats());
        let mut closed = Ok(());
        if scheduler.controller.has_ended() {
            drop(scheduler.cores);
            closed = scheduler.controller.close().0;
            outcome.tidy = closed.is_ok();
        }
        for answer in answers.try_iter() {
            match answer {
                (Err(error), ..) => outcome.refusals.get().push(error),
                (Ok(_), dir, true) => outcome.saved_to = dir.filter(|_| outcome.tidy),
                (Ok(_), dir, false) => outcome.copied_to = dir,
            }
        }
        closed
    }
}

/// Checks that no periodic checkpoint began in the pause after another.
fn check_pauses(plan: &AttemptPlan, checkpoints: &[CheckpointInfo]) -> Checked {
    let has_requests = plan.savepoint_turn.is_some() || matches!(plan.end, End::Stop { .. });
    if has_requests || plan.faults.sink_capacity.is_some() {
        return Ok(());
    }
    let pause = plan.config.least_pause().as_millis() as i64;
    let is_hasty = |pair: &&[CheckpointInfo]| {
        !pair[1].finished && pair[1].began_ms < pair[0].completed_ms.map(|time| time + pause)
    };
    match checkpoints.windows(2).find(is_hasty) {
        Some(pair) => Err(format!("there was no pause of {pause} ms between {pair:?}")),
        None => Ok(()),
    }
}
