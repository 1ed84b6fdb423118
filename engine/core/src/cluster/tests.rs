//! Starts in which a process is slow, dies, or finds what an older attempt has left.
#![allow(clippy::disallowed_methods, reason = "processes meet on real threads")]

use std::net::Ipv4Addr;
use std::sync::{Arc, mpsc};
use std::thread::{scope, sleep};
use std::time::Duration;

use super::listener::{AuthListener, Invitation};
use super::{Cluster, ControlConnection, Rendezvous};
use crate::error::{ErrorKind, Result};
use crate::io::{Clock, LocalDisk};
use crate::record;
use crate::store::{Folder, Name};

const SILENCE: Duration = Duration::from_secs(1);
const ATTEMPT: u64 = 2;

fn folder() -> (tempfile::TempDir, Folder) {
    let dir = tempfile::tempdir().unwrap();
    let folder = Folder::new(Arc::new(LocalDisk), dir.path(), 256);
    (dir, folder)
}

fn meet(folder: &Folder, cluster: Cluster) -> Result<Rendezvous> {
    let cluster = cluster.silence_timeout(SILENCE);
    if cluster.rank == 0 {
        return Rendezvous::host(&cluster, (folder, ATTEMPT), ("job", 2), |rank| rank);
    }
    let joined = Rendezvous::join::<usize>(&cluster, folder, ("job", 2), || false)?;
    Ok(joined.unwrap().0)
}

#[test]
fn a_process_that_is_slow_to_start_is_not_taken_for_lost() {
    let (_dir, folder) = folder();
    let run = |rank| {
        // Before the cores connect it reads the manifest, and afterwards it lays its tasks out.
        let delay = || sleep(SILENCE * 2 * u32::from(rank == 1));
        let mut rendezvous = meet(&folder, Cluster::new(rank, 3)).unwrap();
        delay();
        assert_eq!(rendezvous.connect_cores().unwrap().len(), 2 * 4);
        delay();
        let open = |control| {
            let (sender, heard) = mpsc::channel();
            let forward = move |message: Result<u8>, _: &_| drop(sender.send(message));
            (ControlConnection::open(control, forward).unwrap(), heard)
        };
        let connections: Vec<_> = rendezvous.into_controls().map(open).collect();
        connections.iter().for_each(|(connection, _)| connection.sender.send(&7u8));
        connections.iter().for_each(|(_, heard)| assert_eq!(heard.recv().unwrap().unwrap(), 7));
    };
    scope(|scope| (0..3).for_each(|rank| drop(scope.spawn(move || run(rank)))));
}

#[test]
fn a_process_that_dies_before_its_cores_connect_is_not_waited_for() {
    let (_dir, folder) = folder();
    scope(|scope| {
        scope.spawn(|| drop(meet(&folder, Cluster::new(1, 2)).unwrap()));
        let error = meet(&folder, Cluster::new(0, 2)).unwrap().connect_cores().unwrap_err();
        assert_eq!(error.to_string(), "lost rank 1 at 127.0.0.1: it closed the connection");
    });
}

#[test]
fn a_refused_process_gets_the_whole_of_the_error() {
    let (_dir, folder) = folder();
    let join = || Rendezvous::join::<usize>(&Cluster::new(1, 2), &folder, ("other", 2), || false);
    let (sent, heard) = scope(|scope| {
        let heard = scope.spawn(|| join().err().unwrap());
        (meet(&folder, Cluster::new(0, 2)).err().unwrap(), heard.join().unwrap())
    });
    assert!(heard.kind() == ErrorKind::Mismatch && heard.hint().is_some());
    assert_eq!((heard.to_string(), heard.hint()), (sent.to_string(), sent.hint()));
}

#[test]
fn the_frozen_host_of_an_older_run_is_left_for_the_new_one() {
    let (_dir, folder) = folder();
    let mut frozen = AuthListener::open(Ipv4Addr::LOCALHOST.into(), [7; 24]).unwrap();
    let invitation = record::to_bytes(&Invitation::to(&frozen).unwrap()).unwrap();
    folder.write_single_block(Name::Invitation(ATTEMPT - 1), &invitation).unwrap();
    scope(|scope| {
        scope.spawn(|| meet(&folder, Cluster::new(1, 2)).unwrap());
        let _unanswered = frozen.admit(Clock::start(), Duration::MAX).unwrap().unwrap();
        meet(&folder, Cluster::new(0, 2).start_timeout(Duration::from_secs(60))).unwrap();
    });
}

#[test]
fn what_keeps_a_process_from_joining_is_named() {
    let (dir, folder) = folder();
    let cluster = Cluster::new(1, 2).start_timeout(Duration::from_millis(200));
    let error = meet(&folder, cluster.clone().address(Ipv4Addr::UNSPECIFIED.into())).err().unwrap();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("0.0.0.0"), "{error}");
    let error = meet(&folder.sibling(&dir.path().join("absent")), cluster).err().unwrap();
    assert!(error.to_string().contains("cannot list"), "{error}");
}
