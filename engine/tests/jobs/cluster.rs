//! Jobs of several processes. Here each is a job of its own in this process; they share only the
//! state folder and their sockets.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use resurge::connectors::Generator;
use resurge::{Cluster, Config, Dataflow, ErrorKind, Job, Result};

use crate::support::{RECORDS, Sums, until};

fn start_each(sums: &Sums, configs: Vec<Config>) -> Vec<Result<Job>> {
    let size = configs.len();
    std::thread::scope(|scope| {
        let start = |(rank, config): (usize, Config)| {
            scope.spawn(move || sums.flow("sum").start(config.cluster(Cluster::new(rank, size))))
        };
        let starting: Vec<_> = configs.into_iter().enumerate().map(start).collect();
        starting.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn start(sums: &Sums, processes: usize, parallelism: usize) -> Vec<Job> {
    let config = |rank| sums.config(parallelism).cores(1 + rank % 2);
    start_each(sums, (0..processes).map(config).collect()).into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_job_goes_through_any_numbers_of_processes_and_any_of_them_can_stop_it() {
    let sums = Sums::new();
    sums.crash_busy(2);
    let jobs = start(&sums, 3, 5);
    sums.process_some();
    assert!(jobs[2].checkpoint().unwrap().during_recovery);
    jobs[1].stop().unwrap();
    jobs.into_iter().for_each(|job| job.wait().unwrap());

    sums.lift_throttle();
    for _ in ["to the end", "and again, with nothing left to do"] {
        start(&sums, 2, 4).into_iter().for_each(|job| job.wait().unwrap());
        sums.assert_exact();
    }
}

#[test]
fn when_one_process_ends_all_do_and_say_which() {
    let sums = Sums::new();
    let mut jobs = start(&sums, 3, 3);
    sums.process_some();
    jobs[0].checkpoint().unwrap();
    drop(jobs.pop());
    for job in jobs {
        let error = job.wait().unwrap_err();
        assert!(error.to_string().starts_with("rank 2 at 127.0.0.1"), "{error}");
    }
    sums.finish(sums.config(2));
}

#[test]
fn processes_that_disagree_about_the_job_all_refuse() {
    let sums = Sums::new();
    for started in start_each(&sums, vec![sums.config(2), sums.config(3)]) {
        let error = started.err().unwrap();
        assert!(
            error.kind() == ErrorKind::Mismatch && error.to_string().contains("parallelism 3"),
            "{error}"
        );
    }
}

#[test]
fn a_process_that_never_comes_is_named() {
    let sums = Sums::new();
    for (rank, words) in [(0, "rank 1 has not joined"), (1, "cannot reach rank 0")] {
        let cluster = Cluster::new(rank, 2).start_timeout(Duration::from_millis(50));
        let error = sums.flow("sum").start(sums.config(2).cluster(cluster)).err().unwrap();
        assert!(error.kind() == ErrorKind::Peer && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn strangers_are_turned_away_and_the_job_goes_on() {
    let sums = Sums::new();
    sums.lift_throttle();
    let run = |rank| {
        sums.flow("sum")
            .start(sums.config(2).cluster(Cluster::new(rank, 2)))
            .unwrap()
            .wait()
            .unwrap()
    };
    std::thread::scope(|scope| {
        scope.spawn(|| run(0));
        let read = || {
            let invitation = std::fs::read(sums.state().join("invitation-1")).ok()?;
            resurge::deserialize::<([u8; 8], SocketAddr, [u8; 24])>(invitation.get(16..)?).ok()
        };
        until(|| read().is_some());
        let (protocol, address, mut secret) = read().unwrap();
        assert!(address.ip().is_loopback());
        let _silent = TcpStream::connect(address).unwrap();
        secret[23] ^= 1;
        for words in [
            b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
            [&protocol[..], &secret].concat(),
        ] {
            let mut stranger = TcpStream::connect(address).unwrap();
            stranger.write_all(&words).unwrap();
            assert_eq!(stranger.read(&mut [0]).unwrap_or(0), 0, "it is told nothing");
        }
        run(1);
    });
    sums.assert_exact();
}

#[test]
fn an_operator_that_blocks_is_not_taken_for_a_lost_process() {
    const SILENCE: Duration = Duration::from_secs(4);
    let (sums, blocked) = (Sums::new(), Arc::new(AtomicBool::new(false)));
    let run = |rank| {
        let (flow, blocked) = (Dataflow::new("sums"), blocked.clone());
        // Sixteen channels have credit for more of the large records than a socket holds.
        let made = Arc::new(AtomicUsize::new(0));
        let make = move |number| {
            let is_large = rank == 0 && made.fetch_add(1, Ordering::Relaxed) < 1_000;
            (number, " ".repeat(if is_large { 30_000 } else { 0 }))
        };
        flow.source("numbers", Generator::new(RECORDS, make))
            .key_by_value(|(number, _)| number % 1_000)
            .fold("sum", move |sum: &mut u64, (number, padding)| {
                if rank == 1 && !padding.is_empty() && !blocked.swap(true, Ordering::Relaxed) {
                    std::thread::sleep(SILENCE * 2);
                }
                *sum += number;
            })
            .sink("out", sums.out.clone());
        let cluster = Cluster::new(rank, 2).silence_timeout(SILENCE);
        flow.start(sums.config(8).cores(1).cluster(cluster)).unwrap().wait().unwrap();
    };
    std::thread::scope(|scope| {
        scope.spawn(|| run(0));
        run(1);
    });
    assert!(blocked.load(Ordering::Relaxed));
    sums.assert_exact();
}
