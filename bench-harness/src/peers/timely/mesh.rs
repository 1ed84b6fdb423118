//! Timely's TCP cluster mode, on loopback.
//!
//! Timely's own start needs its ports chosen beforehand, and prints to standard output. So the
//! sockets are connected here, with the same options, and then handed to it.

use std::any::Any;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

use timely::CommunicationConfig;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks};

use crate::cli::{Failure, Result};
use crate::crew::Crew;

/// What this process's workers talk through, and a guard for its network threads.
pub fn join(crew: &Crew, workers: usize) -> Result<(Vec<AllocatorBuilder>, Box<dyn Any + Send>)> {
    if crew.size == 1 {
        return CommunicationConfig::Process(workers).try_build().map_err(super::failed);
    }
    let failed = |cause| Failure::new(format!("cannot connect timely's processes: {cause}"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(failed)?;
    let addresses = crew.gather(listener.local_addr().map_err(failed)?)?;
    let sockets = connect(&listener, &addresses, crew.rank).map_err(failed)?;
    let hooks = Hooks::default();
    let within = ProcessBuilder::new_typed_vector(workers, hooks.refill.clone(), None);
    let (builders, guard) =
        initialize_networking_from_sockets(within, sockets, crew.rank, workers, hooks)
            .map_err(failed)?;
    Ok((builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Box::new(guard)))
}

/// A socket to each other process, by rank. Higher ranks call lower ones, and say who they are.
fn connect(
    listener: &TcpListener,
    addresses: &[SocketAddr],
    rank: usize,
) -> io::Result<Vec<Option<TcpStream>>> {
    let mut sockets: Vec<_> = addresses.iter().map(|_| None).collect();
    for (socket, address) in sockets.iter_mut().zip(&addresses[..rank]) {
        socket.insert(TcpStream::connect(address)?).write_all(&rank.to_le_bytes())?;
    }
    for _ in &addresses[rank + 1..] {
        let (mut stream, mut caller) = (listener.accept()?.0, [0; size_of::<usize>()]);
        stream.read_exact(&mut caller)?;
        let socket = sockets.get_mut(usize::from_le_bytes(caller));
        *socket.ok_or_else(|| io::Error::other("a stranger called"))? = Some(stream);
    }
    sockets.iter().flatten().try_for_each(|stream| stream.set_nodelay(true))?;
    Ok(sockets)
}
