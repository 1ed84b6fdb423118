//! The sockets of timely's cluster mode, on loopback.
//!
//! Timely's own start needs its ports chosen beforehand, and prints to standard output. So the
//! sockets are connected here, with the same options, and then handed to it.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

use resurge_cli::{Failure, Result};

use crate::peers::child::ProcessGroup;

/// A socket to each other process, by rank.
pub(super) fn connect_all(group: &ProcessGroup) -> Result<Vec<Option<TcpStream>>> {
    let failed = |cause| Failure::new(format!("cannot connect timely's processes: {cause}"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(failed)?;
    let addresses = group.gather(listener.local_addr().map_err(failed)?)?;
    connect(&listener, &addresses, group.rank).map_err(failed)
}

/// A process connects to each lower rank and sends its own rank, then accepts the higher ones.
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
        *socket.ok_or_else(|| io::Error::other("a connection named an unknown rank"))? =
            Some(stream);
    }
    sockets.iter().flatten().try_for_each(|stream| stream.set_nodelay(true))?;
    Ok(sockets)
}
