//! The choices for one attempt: its settings, its faults, and how it ends.

use std::time::Duration;

use super::world::{Faults, World};
use crate::{CheckpointMode, Config, RecoveryCheckpoints, RecoveryMode, RestoreMode, RetryPolicy};

#[derive(Clone)]
pub(super) struct AttemptPlan {
    /// Every setting but the memory and the folders.
    pub config: Config,
    /// The most processes. There are fewer if there are fewer tasks, since each process needs one.
    pub processes: usize,
    pub spare_segments: u64,
    /// Further segments for each core, into which its checkpoints sort long queues.
    pub sort_segments: usize,
    /// Records per second for the keyed stages, if limited.
    pub rate: Option<u64>,
    /// The longest that an operation on the disk, a packet or a notice takes.
    pub delay_micros: u64,
    pub faults: Faults,
    /// The turn at which a savepoint is asked for, after which the attempt goes on.
    pub savepoint_turn: Option<u64>,
    pub end: End,
    pub power_cut: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    /// The attempt must finish the job.
    Never,
    /// The attempt must complete this many checkpoints, or finish the job.
    AfterCheckpoints(u64),
    /// The attempt crashes after this many turns of the scheduler.
    Crash(u64),
    Cancel(u64),
    /// The attempt is paused while another takes its folder over, and then goes on.
    Superseded(u64),
    Stop {
        turn: u64,
        savepoint: bool,
    },
}

impl AttemptPlan {
    /// One process, no delays and no faults.
    #[cfg(feature = "testing")]
    pub(super) fn plain(config: Config) -> Self {
        Self {
            config,
            processes: 1,
            spare_segments: 32,
            sort_segments: 0,
            rate: None,
            delay_micros: 0,
            faults: Faults::default(),
            savepoint_turn: None,
            end: End::Never,
            power_cut: false,
        }
    }

    pub(super) fn healthy(world: &World) -> Self {
        let parallelism = world.choose(&[1, 1, 2, 2, 2, 3, 3, 4, 7]);
        // Some attempts have no periodic checkpoints, whose triggers would hide a lost wake-up.
        let every = (!world.one_in(3)).then(|| Duration::from_millis(world.choose(&[5, 30, 100])));
        let backoff = (Duration::from_millis(world.choose(&[0, 40])), Duration::from_millis(100));
        let config = Config::default()
            .commit_retries(RetryPolicy::new(world.choose(&[0, 3])).backoff(backoff.0, backoff.1))
            .parallelism(parallelism)
            .cores(world.index(parallelism) + 1)
            .checkpoint_every(every)
            .checkpoint_mode(if world.one_in(4) {
                CheckpointMode::Aligned
            } else {
                CheckpointMode::Unaligned
            })
            .recovery_mode(if world.one_in(3) { RecoveryMode::Spill } else { RecoveryMode::Stream })
            .recovery_checkpoints(world.choose(&[
                RecoveryCheckpoints::Refer,
                RecoveryCheckpoints::Refer,
                RecoveryCheckpoints::Refer,
                RecoveryCheckpoints::Copy,
                RecoveryCheckpoints::Wait,
            ]))
            .retain(world.index(3) + 1)
            .state_memory(world.choose(&[u64::MAX, u64::MAX, 30_000, 8_000, 0]))
            .restore_mode(if world.one_in(6) { RestoreMode::Eager } else { RestoreMode::Lazy });
        Self {
            config: Config { send_handles: world.one_in(8), ..config },
            processes: world.choose(&[1, 1, 1, 2, 3]),
            spare_segments: world.choose(&[0, 0, 4, 30, 300]),
            sort_segments: world.choose(&[0, 1, 8]),
            rate: None,
            delay_micros: world.choose(&[0, 300, 4_000]),
            faults: Faults { short_io: world.choose(&[0, 0, 6]), ..Faults::default() },
            savepoint_turn: None,
            end: End::Never,
            power_cut: world.one_in(2),
        }
    }

    /// The consumers take nothing, and a checkpoint must complete all the same (I11).
    pub(super) fn stalled(world: &World, checkpoints: u64) -> Self {
        let plan = Self::healthy(world);
        let config = plan.config.checkpoint_mode(CheckpointMode::Unaligned);
        let config = config
            .recovery_checkpoints(RecoveryCheckpoints::Refer)
            .checkpoint_every(Some(Duration::from_millis(40)));
        Self { config, rate: Some(0), end: End::AfterCheckpoints(checkpoints), ..plan }
    }

    pub(super) fn random(world: &World) -> Self {
        if world.one_in(5) {
            return Self::stalled(world, world.pick(1..3));
        }
        let mut plan = Self::healthy(world);
        plan.rate = world.choose(&[None, Some(300), Some(1_000), Some(5_000)]);
        plan.config =
            plan.config.checkpoint_every(Some(Duration::from_millis(world.choose(&[1, 10, 30]))));
        let turn = world.pick(0..world.choose(&[30, 200, 800])) + plan.burden_control(world);
        plan.end = match world.pick(0..8) {
            0 => End::Cancel(turn),
            1 => End::Stop { turn, savepoint: world.one_in(2) },
            _ => End::Crash(turn),
        };
        let (faults, operation) = (&mut plan.faults, world.pick(0..world.choose(&[40, 400])));
        match world.pick(0..6) {
            0 | 1 => faults.fatal_operation = Some(operation),
            2 => faults.failed_io = world.choose(&[30, 200]),
            3 => faults.full_disk = operation..operation + world.pick(1..60),
            _ => {}
        }
        if world.one_in(3) {
            faults.lost_notices = world.choose(&[2, 10]);
            plan.config =
                plan.config.checkpoint_timeout(Duration::from_millis(world.choose(&[15, 60])));
        }
        plan
    }

    /// In some attempts, makes commits slow or unsound, or sinks small, or asks for a savepoint. Gives
    /// the further turns that the attempt needs for that to show.
    fn burden_control(&mut self, world: &World) -> u64 {
        let config = self.config.clone();
        match world.pick(0..16) {
            0 => self.faults.slow_commit_micros = 300_000,
            1 => self.faults.failed_commits = 4,
            2 => {
                self.faults.hung_commits = 3;
                self.config = config.checkpoint_timeout(Duration::from_millis(300));
            }
            3 | 4 => self.savepoint_turn = Some(world.pick(0..100)),
            5 => self.config = config.checkpoint_pause(Duration::from_millis(20)),
            6 => self.faults.sink_capacity = Some(2),
            _ => return 0,
        }
        400
    }
}
