//! What a process's workers talk through.

use std::any::Any;
use std::net::TcpStream;

use resurge_cli::Result;
use timely::CommunicationConfig;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks};

use crate::failed;

pub struct Network {
    /// One for each worker.
    pub(crate) builders: Vec<AllocatorBuilder>,
    /// Joins timely's network threads when it is dropped.
    pub(crate) threads: Box<dyn Any + Send>,
}

impl Network {
    pub fn in_process(workers: usize) -> Result<Self> {
        let (builders, threads) =
            CommunicationConfig::Process(workers).try_build().map_err(failed)?;
        Ok(Self { builders, threads })
    }

    /// Timely's cluster mode. `sockets` leads to each other process, by rank.
    pub fn over_tcp(sockets: Vec<Option<TcpStream>>, rank: usize, workers: usize) -> Result<Self> {
        let hooks = Hooks::default();
        let within = ProcessBuilder::new_typed_vector(workers, hooks.refill.clone(), None);
        let (builders, threads) =
            initialize_networking_from_sockets(within, sockets, rank, workers, hooks)
                .map_err(failed)?;
        let builders = builders.into_iter().map(AllocatorBuilder::Tcp).collect();
        Ok(Self { builders, threads: Box::new(threads) })
    }
}
