//! A job after a crash: either the last, which is timed, or one that is killed while it recovers.

use std::time::Duration;

use resurge::Throttle;
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::cli::{RecoveryCheckpoints, Result};
use crate::crew::Crew;
use crate::host::{Moment, StateFolder};
use crate::native::consumer::{Findings, Judge};
use crate::native::member;
use crate::native::per_task::PerTask;
use crate::native::running::Running;
use crate::native::source::Lane;
use crate::native::valve::Valve;
use crate::scenario::Measurement;
use crate::workload::is_intact;

/// The jobs that are killed consume about one part in this many of the backlog, all together, so
/// that the last still restores what was asked for.
const NIBBLED_ONE_IN: u64 = 50;
/// A throttle gives out several milliseconds' worth at once, which must be less than a nibble.
const NIBBLES_PER_S_MAX: u64 = 10;

#[derive(Serialize, Deserialize)]
pub struct Restore {
    pub plan: Plan,
    pub is_last: bool,
    pub spawned: Moment,
}

impl Restore {
    pub fn carry_out(self, crew: &Crew) -> Result<Measurement> {
        let Plan { point, workload, folder } = &self.plan;
        let (valve, throttle) = (Valve::new(), Throttle::unlimited());
        valve.open_to(u64::MAX);
        throttle.set(if self.is_last { point.throttle } else { Some(0) });
        let generations = Generations::new(workload.seed);
        let mut live = workload.clone();
        live.seed = live_seed(workload.seed);
        let lane = Lane::new(&live, &valve);
        let (flow, findings) =
            self.plan.flow(workload.fixed_size(), lane, &throttle, generations.judge());
        let config = member(&point.engine, crew).state_dir(folder).parallelism(point.to);
        let running = Running::start(flow, config, &point.engine.of_rank(crew.rank)?)?;
        if self.is_last {
            self.drain(running, &valve, &throttle, generations, findings, crew)
        } else {
            self.nibble(running, &throttle, crew)
        }
    }

    /// Moves the restore on a little and checkpoints there, where the settings allow that. The
    /// kill then finds the consumer at work again.
    fn nibble(&self, running: Running, throttle: &Throttle, crew: &Crew) -> Result<Measurement> {
        let point = &self.plan.point;
        let nibbled = self.plan.backlog_records() / NIBBLED_ONE_IN;
        let records = nibbled / (point.crashes - 1);
        // Slow enough that a machine which stalls for some seconds still leaves most of the backlog.
        let rate = nibbled.min(records * NIBBLES_PER_S_MAX);
        // A task that has no keys cannot use its share of the rate, but some task always can.
        if records >= point.to as u64 {
            throttle.set(Some(rate));
            running.wait_for_total(crew, records / 2, |job| job.stats().processed_records)?;
            throttle.set(Some(0));
        }
        if point.engine.recovery_checkpoints != RecoveryCheckpoints::Wait {
            crew.once(|| Ok(running.job.checkpoint()?))?;
        }
        throttle.set(Some(rate.max(1)));
        let mut measurement = Measurement::default();
        note_peaks(&running, crew, &mut measurement)?;
        running.leave_to_be_killed();
        Ok(measurement)
    }

    fn drain(
        &self,
        mut running: Running,
        valve: &Valve,
        throttle: &Throttle,
        generations: Generations,
        findings: Findings,
        crew: &Crew,
    ) -> Result<Measurement> {
        if self.plan.point.engine.checkpoint_every.0.is_none() && crew.leads() {
            running.job.checkpoint()?;
        }
        let (checkpointed, first) = running.wait_for(|it| it.checkpoints.first().cloned())?;
        throttle.set(None);
        let mut measurement = running.measurement();
        measurement.set("first_checkpoint_written_bytes", first.written_bytes as f64);
        if crew.leads() {
            measurement.set("store_bytes", StateFolder::stored_bytes(&self.plan.folder)? as f64);
        }

        let recovered = running.wait_for(|timeline| timeline.recovered)?;
        valve.end_now();
        running.job.wait_timeout(Duration::MAX).transpose()?;
        let stats = running.job.stats();
        measurement.set("read_bytes", crew.sum(stats.read_bytes)? as f64);
        measurement.set("spilled_bytes", crew.sum(stats.spilled_bytes)? as f64);
        note_peaks(&running, crew, &mut measurement)?;
        let timeline = running.finish()?;

        let emitted = crew.sum(valve.passed())?.max(self.plan.saved_records());
        measurement.audit = findings.pooled_against(emitted, crew)?.0;
        let tasks = Vec::from_iter(crew.gather(generations.notes.collect())?.into_iter().flatten());
        let restored: u64 = tasks.iter().map(|task| task.restored_bytes).sum();
        measurement.set("in_flight_bytes", restored as f64);
        let drained = tasks.iter().filter_map(|task| task.drained(recovered)).max();
        let clock = |at: Option<Moment>| Some(at?.since(self.spawned).as_secs_f64());
        measurement.set_known([
            ("ready_s", clock(timeline.running)),
            ("state_restored_s", clock(timeline.state_restored)),
            ("first_record_s", clock(tasks.iter().filter_map(|task| task.first_record).max())),
            ("first_checkpoint_s", clock(Some(checkpointed))),
            ("drained_s", clock(drained)),
        ]);
        measurement.phase = Some((self.spawned, checkpointed.max(recovered)));
        Ok(measurement)
    }
}

fn note_peaks(running: &Running, crew: &Crew, measurement: &mut Measurement) -> Result<()> {
    let segments = crew.max(running.job.stats().source_segments_peak)?;
    measurement.set("source_segments_peak", segments as f64);
    measurement.set_known([("peak_rss_bytes", crew.peak_rss_bytes()?)]);
    Ok(())
}

fn live_seed(seed: u64) -> u64 {
    !seed
}

/// Tells the backlog from live records by the seed that each was written with, so the engine's
/// word is not needed for what it restored. The clock is read only when the seed changes.
pub struct Generations {
    seed: u64,
    notes: PerTask<Notes>,
}

#[derive(Default, Serialize, Deserialize)]
struct Notes {
    first_record: Option<Moment>,
    restored_bytes: u64,
    /// When the first live record since the last restored one came.
    live_since: Option<Moment>,
}

impl Generations {
    pub fn new(seed: u64) -> Self {
        Self { seed, notes: PerTask::default() }
    }

    pub fn judge(&self) -> impl Judge + use<> {
        let (seed, mut notes) = (self.seed, self.notes.clone());
        #[inline(always)]
        move |record: &[u8]| notes.own().judge(record, seed)
    }
}

impl Notes {
    #[inline(always)]
    fn judge(&mut self, record: &[u8], seed: u64) -> bool {
        self.first_record.get_or_insert_with(Moment::now);
        let expected = if self.live_since.is_some() { live_seed(seed) } else { seed };
        let is_intact = is_intact(record, expected) || self.change_generation(record, expected);
        if self.live_since.is_none() {
            self.restored_bytes += record.len() as u64;
        }
        is_intact
    }

    #[cold]
    fn change_generation(&mut self, record: &[u8], expected: u64) -> bool {
        let is_other = is_intact(record, live_seed(expected));
        if is_other {
            self.live_since = self.live_since.is_none().then(Moment::now);
        }
        is_other
    }

    /// The earlier of two moments that both follow the task's last restored record.
    fn drained(&self, recovered: Moment) -> Option<Moment> {
        (self.restored_bytes > 0).then(|| self.live_since.unwrap_or(recovered).min(recovered))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Draft;

    #[test]
    fn only_the_backlog_counts_as_restored_in_whatever_order_it_comes() {
        let mut notes = Notes::default();
        let mut judge = |seed| {
            let mut record = [0; 20];
            Draft { seed, key: 1, sequence: 2, size: 20, row: None }.write(&mut record);
            (notes.judge(&record, 5), notes.restored_bytes, notes.live_since.is_some())
        };
        assert_eq!(judge(5), (true, 20, false));
        assert_eq!(judge(live_seed(5)), (true, 20, true));
        assert_eq!(judge(6), (false, 20, true));
        assert_eq!(judge(5), (true, 40, false));
    }
}
