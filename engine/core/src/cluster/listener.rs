//! A listener that admits only callers who know the secret. Nothing else that a caller sends is
//! parsed before that.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

use crate::io::Clock;

/// The protocol's version, which must change with any change to what processes send each other.
const PROTOCOL: [u8; 8] = *b"resurge3";
const HANDSHAKE_BYTES: usize = PROTOCOL.len() + size_of::<Secret>();
/// With more unauthenticated callers than this, the oldest is disconnected.
const CALLERS_MAX: usize = 128;

/// Each attempt has a new secret, so that a process of an older attempt is refused too.
pub(super) type Secret = [u8; 24];

/// What rank 0 leaves in the state folder.
#[derive(Serialize, Deserialize)]
pub(super) struct Invitation {
    pub protocol: [u8; 8],
    pub address: SocketAddr,
    pub secret: Secret,
}

impl Invitation {
    pub(super) fn to(listener: &AuthListener) -> io::Result<Self> {
        Ok(Self { protocol: PROTOCOL, address: listener.address()?, secret: listener.secret })
    }

    pub(super) fn speaks_our_protocol(&self) -> bool {
        self.protocol == PROTOCOL
    }
}

pub(super) fn new_secret() -> io::Result<Secret> {
    let mut secret = Secret::default();
    getrandom::fill(&mut secret)?;
    Ok(secret)
}

/// Connects to an [`AuthListener`], and sends the handshake: the protocol version and the secret.
pub(super) fn connect(
    address: SocketAddr,
    secret: Secret,
    timeout: Duration,
) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect_timeout(&address, timeout)?;
    stream.set_nodelay(true)?;
    stream.write_all(&[&PROTOCOL[..], &secret].concat())?;
    Ok(stream)
}

pub(super) struct AuthListener {
    socket: TcpListener,
    pub secret: Secret,
    /// Unauthenticated callers, each with the bytes that it has sent so far. They are read without
    /// blocking, so a silent caller delays no other.
    callers: Vec<(TcpStream, Vec<u8>)>,
}

impl AuthListener {
    pub(super) fn open(address: IpAddr, secret: Secret) -> io::Result<Self> {
        let socket = TcpListener::bind((address, 0))?;
        // Every core of every other process may call while this one is busy.
        rustix::net::listen(&socket, i32::MAX)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, secret, callers: Vec::new() })
    }

    pub(super) fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// The next caller that knows the secret, unless `clock` reaches `deadline` first.
    pub(super) fn admit(
        &mut self,
        clock: Clock,
        deadline: Duration,
    ) -> io::Result<Option<TcpStream>> {
        while let Some(left) = deadline.checked_sub(clock.now()) {
            let accepted = match self.socket.accept() {
                Err(cause) if cause.raw_os_error() == Some(libc::EMFILE) => return Err(cause),
                accepted => accepted,
            };
            if let Ok((stream, _)) = accepted {
                stream.set_nonblocking(true)?;
                self.callers.drain(..(self.callers.len() + 1).saturating_sub(CALLERS_MAX));
                self.callers.push((stream, Vec::new()));
            }
            self.callers.retain_mut(|(stream, received)| {
                read_handshake(stream, received)
                    && (received.len() < HANDSHAKE_BYTES || is_handshake(received, self.secret))
            });
            if let Some(member) =
                self.callers.iter().position(|(_, received)| received.len() == HANDSHAKE_BYTES)
            {
                let (stream, _) = self.callers.remove(member);
                stream.set_nonblocking(false)?;
                stream.set_nodelay(true)?;
                return Ok(Some(stream));
            }
            let callers = self.callers.iter().map(|(stream, _)| PollFd::new(stream, PollFlags::IN));
            let mut watched: Vec<_> =
                callers.chain([PollFd::new(&self.socket, PollFlags::IN)]).collect();
            let _ = poll(&mut watched, Timespec::try_from(left).ok().as_ref());
        }
        Ok(None)
    }
}

/// Reads what has arrived of the handshake, and no more. Returns false if the caller has gone.
fn read_handshake(stream: &TcpStream, received: &mut Vec<u8>) -> bool {
    match stream.take((HANDSHAKE_BYTES - received.len()) as u64).read_to_end(received) {
        Ok(_) => received.len() == HANDSHAKE_BYTES,
        Err(cause) => cause.kind() == io::ErrorKind::WouldBlock,
    }
}

/// Compares in constant time, so that the timing reveals nothing of the secret.
fn is_handshake(received: &[u8], secret: Secret) -> bool {
    PROTOCOL.iter().chain(&secret).zip(received).fold(0, |difference, (a, b)| difference | a ^ b)
        == 0
}
