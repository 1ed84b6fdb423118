//! Simulations with some choices fixed, each aimed at a fault that another engine has shipped.

use std::collections::BTreeSet;
use std::time::Duration;

use super::attempt::AttemptOutcome;
use super::plan::{AttemptPlan, End};
use super::script::{Branch, Script, Shape, Step};
use super::world::{Faults, World};
use super::{Simulation, simulate};
use crate::ids::CheckpointId;
use crate::metrics::Rare;
use crate::store::Manifest;
use crate::{CheckpointMode, RecoveryCheckpoints, RecoveryMode, RetryPolicy};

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
        branch: None,
    };
    adjust(&mut script, &world);
    Simulation::with_script(script, world)
}

impl Simulation {
    fn must_run(&mut self, parallelism: usize, mut plan: AttemptPlan) -> AttemptOutcome {
        (plan.config, plan.processes) = (plan.config.parallelism(parallelism), 1);
        self.run_attempt(&plan).unwrap()
    }

    /// Leaves a checkpoint with full queues.
    fn crash_busy(&mut self, parallelism: usize) -> AttemptOutcome {
        let outcome = self.must_run(
            parallelism,
            AttemptPlan { spare_segments: 300, ..AttemptPlan::stalled(&self.world, 2) },
        );
        assert!(outcome.checkpoints[1].in_flight_bytes > 0);
        outcome
    }

    /// A plan that consumes slowly while it takes a few checkpoints.
    fn slow_plan(&self) -> AttemptPlan {
        let plan = AttemptPlan::stalled(&self.world, 3);
        AttemptPlan {
            rate: Some(1_000),
            config: plan.config.checkpoint_every(Some(Duration::from_millis(5))),
            ..plan
        }
    }

    fn last_manifest(&self, outcome: &AttemptOutcome) -> Manifest {
        let id = CheckpointId(outcome.checkpoints.last().unwrap().id);
        self.folder(&self.state_dir).read_manifest(id).unwrap()
    }

    fn must_finish(mut self, parallelism: usize) {
        self.must_run(parallelism, AttemptPlan::healthy(&self.world));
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

/// An aligned barrier takes many updates' time to reach a slow stage (I20).
#[test]
fn random_simulations_with_a_side_input_restart_from_slow_checkpoints() {
    reaches(&[Rare::SideUpdateHeld], || {
        for seed in 0..20 {
            let mut simulation = keyed(seed, |script, _| script.branch = Some(Branch::SideInput));
            let plan = simulation.slow_plan();
            let config = plan.config.checkpoint_mode(CheckpointMode::Aligned);
            let plan = AttemptPlan { config, spare_segments: 0, ..plan };
            let outcome = simulation.run_attempt(&plan).and_then(|_| simulation.finish());
            outcome.unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
        }
    });
}

/// One process's side input is ready first, and its records queue at the others.
#[test]
fn random_simulations_checkpoint_past_a_task_that_awaits_a_side_input() {
    reaches(&[Rare::SideInputAwaited], || {
        for seed in 0..20 {
            let mut simulation = keyed(seed, |script, _| script.branch = Some(Branch::SideInput));
            let plan = AttemptPlan::healthy(&simulation.world);
            let config = plan.config.parallelism(3).checkpoint_mode(CheckpointMode::Aligned);
            let config = config.checkpoint_timeout(Duration::from_secs(20));
            // The first trigger reaches the processes at about the time of the awaited update.
            let config = config.checkpoint_every(Some(Duration::from_millis(5 + seed % 4)));
            let (end, delay_micros) = (End::AfterCheckpoints(2), 4_000);
            let plan = AttemptPlan { config, processes: 3, delay_micros, end, ..plan };
            simulation
                .run_attempt(&plan)
                .unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
        }
    });
}

#[test]
fn a_seed_gives_the_same_trace_twice_and_another_seed_another() {
    let traces = || (0..20).map(|seed| simulate(seed).unwrap().trace).collect::<BTreeSet<_>>();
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
            script.windows = Some((world.index(2), Shape::Session { gap: 5 }));
        });
        simulation.crash_busy(from);
        simulation.must_finish(to);
    }
}

#[test]
fn data_in_flight_on_one_edge_or_on_one_side_of_it_survives_a_rescale() {
    let mut reached = BTreeSet::new();
    for (seed, (from, to)) in (0..300).zip([(2, 3), (3, 2)].into_iter().cycle()) {
        let mut simulation = keyed(seed, |script, world| {
            script.splits = Script::splits(world, 2, world.choose(&[12, 200]), 40, 0, 256);
            script.two_sources = true;
            script.windows = Some((0, Shape::Session { gap: 5 }));
        });
        // A sender holds data back where it waits for credit from another process.
        let plan = simulation.slow_plan();
        let every = Duration::from_micros(100 + seed * 40);
        let plan = AttemptPlan {
            config: plan.config.parallelism(from).checkpoint_every(Some(every)),
            processes: simulation.world.choose(&[1, from]),
            rate: simulation.world.choose(&[None, plan.rate]),
            end: End::AfterCheckpoints(1),
            ..plan
        };
        let outcome = simulation.run_attempt(&plan).unwrap();
        let stages = simulation.last_manifest(&outcome).stages;
        if stages.iter().filter(|stage| !stage.in_flight.is_empty()).count() == 1 {
            reached.insert((from, "one edge"));
        }
        for (number, stage) in stages.iter().enumerate() {
            for extents in stage.in_flight.chunk_by(|left, right| left.live == right.live) {
                let own = extents.iter().filter(|extent| extent.file.task.stage == number).count();
                reached.extend((own == 0).then_some((from, "senders only")));
                reached.extend((own == extents.len()).then_some((from, "receiver only")));
            }
        }
        simulation.must_finish(to);
    }
    assert_eq!(reached.len(), 6, "{reached:?}");
}

#[test]
fn tasks_whose_watermarks_differ_merge_with_no_window_twice_and_no_record_late() {
    let mut merges = 0;
    for seed in 0..40 {
        let mut simulation = keyed(seed, |script, _| {
            script.two_sources = true;
            script.windows = Some((0, Shape::Sliding { size: 8, slide: 4, by_pane: false }));
        });
        let plan = AttemptPlan { spare_segments: 0, rate: Some(5_000), ..simulation.slow_plan() };
        let outcome = simulation.must_run(3, plan);
        let manifest = simulation.last_manifest(&outcome);
        let windows = manifest.stages.iter().find(|stage| stage.name == "window").unwrap();
        let times: BTreeSet<_> = windows.watermarks.iter().map(|&(_, time)| time).collect();
        merges += usize::from(times.len() > 1 && times.last() > Some(&8));
        simulation.must_run(1, simulation.slow_plan());
        simulation.must_finish(2);
    }
    assert!(merges > 0, "no task had fired a window ahead of another");
}

#[test]
fn barriers_that_cross_their_aborts_leave_every_checkpoint_whole() {
    reaches(&[Rare::BarrierSuperseded, Rare::StaleBarrier, Rare::CheckpointTimedOut], || {
        for seed in 0..60 {
            let mut simulation = keyed(seed, |script, _| script.two_sources = seed % 4 < 2);
            let mut plan = AttemptPlan {
                delay_micros: 4_000,
                end: End::Crash(1_500),
                ..simulation.slow_plan()
            };
            let mode = [CheckpointMode::Unaligned, CheckpointMode::Aligned][seed as usize % 2];
            plan.config =
                plan.config.checkpoint_mode(mode).checkpoint_timeout(Duration::from_millis(18));
            plan.faults.lost_notices = 2;
            simulation.must_run(3, plan);
            simulation.finish().unwrap();
        }
    });
}

#[test]
fn seven_tasks_become_two_under_a_thousand_schedules() {
    for seed in 0..1_000 {
        let mut simulation =
            keyed(seed, |script, _| script.splits.iter_mut().for_each(|split| split.truncate(20)));
        simulation
            .must_run(7, AttemptPlan { end: End::AfterCheckpoints(1), ..simulation.slow_plan() });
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
        for plan in
            [AttemptPlan::stalled(&simulation.world, 1), AttemptPlan::healthy(&simulation.world)]
        {
            let plan =
                AttemptPlan { spare_segments: 0, config: plan.config.recovery_mode(mode), ..plan };
            assert!(in_flight_bytes > 10 * simulation.must_run(1, plan).memory_bytes);
        }
        simulation.finish().unwrap();
    }
}

#[test]
fn nothing_is_saved_twice_when_restored_data_is_consumed_between_two_barriers() {
    reaches(&[Rare::ConsumedBetweenBarriers], || {
        for seed in 0..40 {
            let mut simulation = keyed(seed, |script, _| script.two_sources = seed % 2 == 0);
            simulation.crash_busy(2);
            simulation.must_run(2, AttemptPlan { delay_micros: 4_000, ..simulation.slow_plan() });
            simulation.finish().unwrap();
        }
    });
}

#[test]
fn a_checkpoint_completes_in_recovery_while_the_consumer_is_parked() {
    for seed in 0..20 {
        let mut simulation = keyed(seed, |_, _| ());
        simulation.crash_busy(2);
        let outcome = simulation.must_run(3, AttemptPlan::stalled(&simulation.world, 3));
        assert!(outcome.checkpoints[2].during_recovery && outcome.stats.processed_records == 0);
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
            let plan = simulation.slow_plan();
            let config = plan.config.recovery_mode(RecoveryMode::Spill);
            simulation.must_run(
                3,
                AttemptPlan { faults, end, config, spare_segments: 0, power_cut: true, ..plan },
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
            let plan = simulation.slow_plan();
            let mode = [RecoveryCheckpoints::Refer, RecoveryCheckpoints::Copy][seed as usize % 2];
            simulation.must_run(
                3,
                AttemptPlan { config: plan.config.recovery_checkpoints(mode), ..plan },
            );
            simulation.must_finish(5);
        }
    });
}

#[test]
fn sorted_queues_with_large_records_keep_each_key_in_order_through_two_rescales() {
    reaches(&[Rare::QueueSorted, Rare::SortBeganInMidRecord, Rare::SortEndedInMidRecord], || {
        for seed in 0..20 {
            let mut simulation = keyed(seed, |script, world| {
                script.splits = Script::splits(world, 3, 60, 20, 2, 256)
            });
            for parallelism in [2, 3] {
                let plan =
                    AttemptPlan { spare_segments: 300, sort_segments: 1, ..simulation.slow_plan() };
                simulation.must_run(parallelism, plan);
            }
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
        let outcome = simulation.must_run(
            2,
            AttemptPlan {
                faults,
                spare_segments: 300,
                ..AttemptPlan::stalled(&simulation.world, 1)
            },
        );
        assert!(outcome.checkpoints.is_empty());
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
    let mut reached = BTreeSet::new();
    for turn in 0..1000 {
        if reached.contains(&(true, true)) {
            break;
        }
        let mut simulation = keyed(2, |script, _| {
            script.splits.iter_mut().for_each(|split| split.truncate(6));
            script.windows = Some((0, Shape::Sliding { size: 40, slide: 40, by_pane: false }));
        });
        let end = End::Stop { turn, savepoint: turn % 2 == 0 };
        let outcome =
            simulation.must_run(2, AttemptPlan { end, ..AttemptPlan::healthy(&simulation.world) });
        let has_read_all = outcome.stats.source_records == simulation.script.items().count() as u64;
        reached.insert((has_read_all, outcome.checkpoints.last().unwrap().finished));
        simulation.must_finish(3);
    }
    assert_eq!(reached, [(false, false), (true, false), (true, true)].into());
}

#[test]
fn a_stop_with_a_savepoint_saves_or_resumes_whichever_operation_fails() {
    let mut reached = BTreeSet::new();
    for (step, recovers) in (0..120).flat_map(|step| [(step, false), (step, true)]) {
        let mut simulation = keyed(4, |script, _| script.splits.truncate(3));
        if recovers {
            simulation.crash_busy(2);
        }
        let plan = simulation.slow_plan();
        let plan = AttemptPlan {
            config: plan.config.checkpoint_every(None),
            faults: Faults { failing_operation: Some(step), ..Faults::default() },
            end: End::Stop { turn: 10, savepoint: true },
            ..plan
        };
        let has_finished = simulation.must_run(2, plan).checkpoints.iter().any(|it| it.finished);
        reached.insert((recovers, simulation.savepoint.is_some(), has_finished));
        simulation.must_finish(3);
    }
    for recovers in [false, true] {
        let (saved, resumed) = ((recovers, true, false), (recovers, false, true));
        assert!(reached.contains(&saved) && reached.contains(&resumed), "{reached:?}");
    }
}

#[test]
fn sinks_that_were_held_for_a_slow_commit_resume_although_notices_are_lost() {
    reaches(&[Rare::SinkHeldForCommit], || {
        for seed in 0..20 {
            let mut simulation = keyed(seed, |_, _| ());
            // Only requests and the end start checkpoints, so no barrier brings the news.
            let plan = AttemptPlan::healthy(&simulation.world);
            let config =
                plan.config.checkpoint_every(None).checkpoint_timeout(Duration::from_secs(9));
            let faults = Faults { slow_commit_micros: 5_000_000, lost_notices: 3, ..plan.faults };
            let (rate, savepoint_turn) = (Some(100), Some(0));
            simulation.must_run(2, AttemptPlan { config, faults, rate, savepoint_turn, ..plan });
            simulation.finish().unwrap();
        }
    });
}

#[test]
fn full_sinks_bring_checkpoints_about_and_hold_no_aligned_barrier_up() {
    reaches(&[Rare::FullSinkHeld], || {
        for seed in 0..20 {
            let mut simulation = keyed(seed, |_, _| ());
            let plan = AttemptPlan::healthy(&simulation.world);
            let mode = [CheckpointMode::Unaligned, CheckpointMode::Aligned][seed as usize % 2];
            let config = plan.config.checkpoint_every(None).checkpoint_mode(mode);
            let faults = Faults { sink_capacity: Some(3), ..plan.faults };
            let plan = AttemptPlan { config, faults, rate: Some(1_000), ..plan };
            assert!(simulation.must_run(2, plan).checkpoints.len() > 2);
            simulation.finish().unwrap();
        }
    });
}

#[test]
fn commits_that_keep_failing_are_retried_within_one_attempt() {
    reaches(&[Rare::CommitRetried], || {
        for seed in 0..10 {
            let mut simulation = keyed(seed, |_, _| ());
            let plan = simulation.slow_plan();
            let policy = RetryPolicy::new(1_000).backoff(Duration::ZERO, Duration::ZERO);
            let plan = AttemptPlan {
                config: plan.config.commit_retries(policy),
                faults: Faults { failed_commits: 3, ..Faults::default() },
                end: End::Never,
                ..plan
            };
            assert!(simulation.must_run(2, plan).tidy, "it ran to its end");
            simulation.finish().unwrap();
        }
    });
}

#[test]
fn a_savepoint_is_whole_although_later_checkpoints_replace_its_own_during_the_copy() {
    reaches(&[Rare::CopyOutlivedItsCheckpoint], || {
        for seed in 0..10 {
            let mut simulation = keyed(seed, |_, _| ());
            simulation.crash_busy(2);
            let plan = simulation.slow_plan();
            let (config, savepoint_turn) = (plan.config.retain(1), Some(0));
            let plan = AttemptPlan { config, savepoint_turn, end: End::Never, ..plan };
            assert!(simulation.must_run(3, plan).copied_to.is_some());
            simulation.finish().unwrap();
        }
    });
}

#[test]
fn checkpoints_go_on_while_a_file_cannot_be_deleted() {
    for (seed, name) in (0..).zip(["1-1-1-0.flight", "checkpoint-1"]) {
        let mut simulation = keyed(seed, |_, _| ());
        let plan = AttemptPlan { rate: Some(100), ..AttemptPlan::stalled(&simulation.world, 8) };
        let faults = Faults { undeletable: Some(name), ..Faults::default() };
        assert_eq!(simulation.must_run(2, AttemptPlan { faults, ..plan }).checkpoints.len(), 8);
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
        let plan = AttemptPlan { spare_segments: 0, ..AttemptPlan::stalled(&simulation.world, 2) };
        let outcome = simulation.must_run(2, plan);
        let manifest = simulation.last_manifest(&outcome);
        assert_eq!(manifest.stages[0].splits.len(), 1, "one has ended, and one has not");
        simulation.finish().unwrap();
    }
}
