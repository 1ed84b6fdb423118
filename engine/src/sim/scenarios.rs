//! Simulations with some choices fixed, each aimed at a fault that another engine has shipped.

use std::time::Duration;

use super::life::Obituary;
use super::plan::{End, LifePlan};
use super::script::{Script, Step};
use super::world::{Faults, World};
use super::{Simulation, simulate};
use crate::metrics::Rare;
use crate::{CheckpointMode, RecoveryCheckpoints, RecoveryMode};

/// One keyed stage that checks each key's order, and no windows.
fn keyed(seed: u64, adjust: impl FnOnce(&mut Script, &World)) -> Simulation {
    let world = World::new(seed);
    let splits = Script::splits(&world, 8, 500, 40, 0, 256);
    let mut script = Script {
        segment_bytes: 256,
        splits,
        burst: 1,
        two_sources: false,
        steps: vec![Step::Ordered],
        windows: None,
    };
    adjust(&mut script, &world);
    Simulation::with_script(script, world)
}

impl Simulation {
    fn must_live(&mut self, parallelism: usize, mut plan: LifePlan) -> Obituary {
        (plan.config, plan.processes) = (plan.config.parallelism(parallelism), 1);
        self.live(&plan).unwrap()
    }

    /// Leaves a checkpoint with full queues.
    fn crash_busy(&mut self, parallelism: usize) -> Obituary {
        let obituary = self.must_live(
            parallelism,
            LifePlan { spare_segments: 300, ..LifePlan::stalled(&self.world, 2) },
        );
        assert!(obituary.checkpoints[1].in_flight_bytes > 0);
        obituary
    }

    /// Consumes slowly while it takes a few checkpoints.
    fn crawl(&self) -> LifePlan {
        let plan = LifePlan::stalled(&self.world, 3);
        LifePlan {
            rate: Some(1_000),
            config: plan.config.checkpoint_every(Some(Duration::from_millis(5))),
            ..plan
        }
    }

    fn must_finish(mut self, parallelism: usize) {
        self.must_live(parallelism, LifePlan::healthy(&self.world));
        self.finish().unwrap();
    }
}

fn reaches(states: &[Rare], test: impl FnOnce()) {
    let before: Vec<_> = states.iter().map(|state| state.visits()).collect();
    test();
    let missed: Vec<_> =
        states.iter().zip(before).filter(|(state, before)| state.visits() == *before).collect();
    assert!(missed.is_empty(), "never reached: {missed:?}");
}

#[test]
fn random_simulations_pass_and_reach_every_rare_state() {
    reaches(&Rare::ALL, || {
        for seed in 0..600 {
            simulate(seed).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
        }
    });
}

#[test]
fn a_seed_gives_the_same_trace_twice_and_another_seed_another() {
    let traces = || {
        (0..20).map(|seed| simulate(seed).unwrap().trace).collect::<std::collections::BTreeSet<_>>()
    };
    let first = traces();
    assert!(first.len() == 20 && first == traces());
}

#[test]
fn a_stateless_stage_two_inputs_and_two_outputs_survive_a_rescale() {
    for (seed, (from, to)) in (0..40).zip([(2, 3), (3, 2)].into_iter().cycle()) {
        let mut simulation = keyed(seed, |script, world| {
            script.steps = vec![Step::Rebalance, Step::Tally];
            script.two_sources = true;
            // One input may be empty, so that only one edge has anything in flight.
            script.splits.iter_mut().step_by(2).filter(|_| seed % 4 < 2).for_each(Vec::clear);
            script.windows = Some((world.index(2), super::script::Shape::Session { gap: 5 }));
        });
        simulation.crash_busy(from);
        simulation.must_finish(to);
    }
}

#[test]
fn barriers_that_cross_their_aborts_leave_every_checkpoint_whole() {
    reaches(&[Rare::BarrierSuperseded, Rare::StaleBarrier, Rare::CheckpointTimedOut], || {
        for seed in 0..60 {
            let mut simulation = keyed(seed, |_, _| ());
            let mut plan =
                LifePlan { delay_micros: 4_000, end: End::Crash(1_500), ..simulation.crawl() };
            let mode = [CheckpointMode::Unaligned, CheckpointMode::Aligned][seed as usize % 2];
            plan.config =
                plan.config.checkpoint_mode(mode).checkpoint_timeout(Duration::from_millis(18));
            plan.faults.lost_notices = 2;
            simulation.must_live(3, plan);
            simulation.finish().unwrap();
        }
    });
}

#[test]
fn seven_tasks_become_two_under_a_thousand_schedules() {
    for seed in 0..1_000 {
        let mut simulation =
            keyed(seed, |script, _| script.splits.iter_mut().for_each(|split| split.truncate(20)));
        simulation.must_live(7, LifePlan { end: End::AfterCheckpoints(1), ..simulation.crawl() });
        simulation.must_finish(2);
    }
}

#[test]
fn the_least_memory_restores_ten_times_as_much_from_eight_tasks_into_one() {
    for (seed, mode) in (0..).zip([RecoveryMode::Stream, RecoveryMode::Spill]) {
        let mut simulation = keyed(seed, |script, world| {
            script.splits = Script::splits(world, 8, 4_000, 300, 0, 256)
        });
        let in_flight_bytes = simulation.crash_busy(8).checkpoints[1].in_flight_bytes;
        for plan in [LifePlan::stalled(&simulation.world, 1), LifePlan::healthy(&simulation.world)]
        {
            let plan =
                LifePlan { spare_segments: 0, config: plan.config.recovery_mode(mode), ..plan };
            assert!(in_flight_bytes > 10 * simulation.must_live(1, plan).memory_bytes);
        }
        simulation.finish().unwrap();
    }
}

#[test]
fn nothing_is_saved_twice_when_restored_data_is_consumed_between_two_barriers() {
    reaches(&[Rare::ConsumedBetweenBarriers], || {
        for seed in 0..40 {
            let mut simulation = keyed(seed, |_, _| ());
            simulation.crash_busy(2);
            simulation.must_live(2, LifePlan { delay_micros: 4_000, ..simulation.crawl() });
            simulation.finish().unwrap();
        }
    });
}

#[test]
fn a_checkpoint_completes_in_recovery_while_the_consumer_is_parked() {
    for seed in 0..20 {
        let mut simulation = keyed(seed, |_, _| ());
        simulation.crash_busy(2);
        let obituary = simulation.must_live(3, LifePlan::stalled(&simulation.world, 3));
        assert!(obituary.checkpoints[2].during_recovery && obituary.stats.processed_records == 0);
        simulation.finish().unwrap();
    }
}

#[test]
fn all_segments_go_home_whichever_operation_fails_and_wherever_a_cancel_lands() {
    for step in 0..150 {
        let failing = Faults { failing_operation: Some(step), ..Faults::default() };
        let dying = Faults { fatal_operation: Some(step), ..Faults::default() };
        for (faults, end) in [
            (failing, End::Crash(400)),
            (dying, End::Crash(400)),
            (Faults::default(), End::Cancel(step)),
        ] {
            let mut simulation = keyed(1, |script, _| script.splits.truncate(3));
            simulation.crash_busy(2);
            let plan = simulation.crawl();
            let config = plan.config.recovery_mode(RecoveryMode::Spill);
            simulation.must_live(
                3,
                LifePlan { faults, end, config, spare_segments: 0, power_cut: true, ..plan },
            );
            simulation.finish().unwrap();
        }
    }
}

#[test]
fn a_checkpoint_of_a_half_read_record_in_recovery_restores_at_a_third_parallelism() {
    reaches(&[Rare::HalfGatheredRecordSaved, Rare::RunNarrowedAgain, Rare::BacklogCopied], || {
        for seed in 0..30 {
            let mut simulation = keyed(seed, |script, world| {
                script.splits = Script::splits(world, 3, 60, 20, 2, 256)
            });
            simulation.crash_busy(2);
            let plan = simulation.crawl();
            let mode = [RecoveryCheckpoints::Refer, RecoveryCheckpoints::Copy][seed as usize % 2];
            simulation
                .must_live(3, LifePlan { config: plan.config.recovery_checkpoints(mode), ..plan });
            simulation.must_finish(5);
        }
    });
}

#[test]
fn repeated_crashes_before_any_checkpoint_leave_the_store_flat() {
    let mut simulation = keyed(3, |_, _| ());
    let mut counts = Vec::new();
    for _ in 0..30 {
        // Few enough operations to start files, and too few to complete a checkpoint.
        let faults = Faults { fatal_operation: Some(40), ..Faults::default() };
        let obituary = simulation.must_live(
            2,
            LifePlan { faults, spare_segments: 300, ..LifePlan::stalled(&simulation.world, 1) },
        );
        assert!(obituary.checkpoints.is_empty());
        counts.push(simulation.folder(&simulation.state_dir).list().unwrap().len());
    }
    assert!(
        counts.iter().all(|count| *count <= 8) && counts.iter().any(|count| *count > 2),
        "{counts:?}"
    );
    simulation.finish().unwrap();
}

#[test]
fn a_stop_at_each_turn_around_the_last_record_gives_one_complete_result() {
    for turn in 0..120 {
        let mut simulation = keyed(2, |script, _| {
            script.splits.iter_mut().for_each(|split| split.truncate(6));
            script.windows = Some((0, super::script::Shape::Sliding { size: 40, slide: 40 }));
        });
        let end = End::Stop { turn, savepoint: turn % 2 == 0 };
        simulation.must_live(2, LifePlan { end, ..LifePlan::healthy(&simulation.world) });
        simulation.must_finish(3);
    }
}

#[test]
fn checkpoints_go_on_while_a_file_cannot_be_deleted() {
    for (seed, name) in (0..).zip(["1-1-1-0.flight", "checkpoint-1"]) {
        let mut simulation = keyed(seed, |_, _| ());
        let plan = LifePlan { rate: Some(100), ..LifePlan::stalled(&simulation.world, 8) };
        let faults = Faults { undeletable: Some(name), ..Faults::default() };
        assert_eq!(simulation.must_live(2, LifePlan { faults, ..plan }).checkpoints.len(), 8);
        let names = simulation.folder(&simulation.state_dir).list().unwrap();
        let has = |wanted| names.iter().any(|found| found.to_string() == wanted);
        assert!(has(name) && !has("checkpoint-2"), "{names:?}");
        simulation.finish().unwrap();
    }
}

#[test]
fn all_output_is_published_when_one_source_task_has_ended_before_a_crash() {
    for seed in 0..10 {
        let mut simulation = keyed(seed, |script, world| {
            script.splits = Script::splits(world, 2, 4_000, 40, 0, 256);
            script.splits[0].clear();
        });
        let plan = LifePlan { spare_segments: 0, ..LifePlan::stalled(&simulation.world, 2) };
        let last = simulation.must_live(2, plan).checkpoints[1].id;
        let manifest =
            simulation.folder(&simulation.state_dir).read_manifest(crate::ids::CheckpointId(last));
        assert_eq!(manifest.unwrap().stages[0].splits.len(), 1, "one has ended, and one has not");
        simulation.finish().unwrap();
    }
}
