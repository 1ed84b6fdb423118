//! A listener that admits only callers who know the secret. Nothing else that a caller sends is
//! parsed before that.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

use crate::io::Clock;

/// The protocol's version, which must change with any change to what processes send each other.
const PROTOCOL: [u8; 8] = *b"resurge2";
const KNOCK_BYTES: usize = PROTOCOL.len() + size_of::<Secret>();
/// With more unauthenticated callers than this, the oldest is disconnected.
const CALLERS_MAX: usize = 128;

/// Each attempt has a new secret, so that a process of an older attempt is refused too.
pub type Secret = [u8; 24];

/// What rank 0 leaves in the state folder.
#[derive(Serialize, Deserialize)]
pub struct Invitation {
    pub protocol: [u8; 8],
    pub address: SocketAddr,
    pub secret: Secret,
}

impl Invitation {
    pub fn to(door: &Door) -> io::Result<Self> {
        Ok(Self { protocol: PROTOCOL, address: door.address()?, secret: door.secret })
    }

    pub fn speaks_our_protocol(&self) -> bool {
        self.protocol == PROTOCOL
    }
}

pub fn new_secret() -> io::Result<Secret> {
    let mut secret = Secret::default();
    getrandom::fill(&mut secret)?;
    Ok(secret)
}

/// Connects to an [`AuthListener`], and sends the handshake: the protocol version and the secret.
pub fn knock(address: SocketAddr, secret: Secret, timeout: Duration) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect_timeout(&address, timeout)?;
    stream.set_nodelay(true)?;
    stream.write_all(&[&PROTOCOL[..], &secret].concat())?;
    Ok(stream)
}

pub struct Door {
    listener: TcpListener,
    pub secret: Secret,
    /// Unauthenticated callers, each with the bytes that it has sent so far. They are read without
    /// blocking, so a silent caller delays no other.
    callers: Vec<(TcpStream, Vec<u8>)>,
}

impl Door {
    pub fn open(address: IpAddr, secret: Secret) -> io::Result<Self> {
        let listener = TcpListener::bind((address, 0))?;
        // Every core of every other process may call while this one is busy.
        rustix::net::listen(&listener, i32::MAX)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, secret, callers: Vec::new() })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// The next caller that knows the secret, unless `clock` reaches `deadline` first.
    pub fn admit(&mut self, clock: Clock, deadline: Duration) -> io::Result<Option<TcpStream>> {
        while let Some(left) = deadline.checked_sub(clock.now()) {
            let accepted = match self.listener.accept() {
                Err(cause) if cause.raw_os_error() == Some(libc::EMFILE) => return Err(cause),
                accepted => accepted,
            };
            if let Ok((stream, _)) = accepted {
                stream.set_nonblocking(true)?;
                self.callers.drain(..(self.callers.len() + 1).saturating_sub(CALLERS_MAX));
                self.callers.push((stream, Vec::new()));
            }
            self.callers.retain_mut(|(stream, said)| {
                hear(stream, said) && (said.len() < KNOCK_BYTES || is_knock(said, self.secret))
            });
            if let Some(member) =
                self.callers.iter().position(|(_, said)| said.len() == KNOCK_BYTES)
            {
                let (stream, _) = self.callers.remove(member);
                stream.set_nonblocking(false)?;
                stream.set_nodelay(true)?;
                return Ok(Some(stream));
            }
            let callers = self.callers.iter().map(|(stream, _)| PollFd::new(stream, PollFlags::IN));
            let mut watched: Vec<_> =
                callers.chain([PollFd::new(&self.listener, PollFlags::IN)]).collect();
            let _ = poll(&mut watched, Timespec::try_from(left).ok().as_ref());
        }
        Ok(None)
    }
}

/// Reads what has arrived of the handshake, and no more. Returns false if the caller has gone.
fn hear(stream: &TcpStream, said: &mut Vec<u8>) -> bool {
    match stream.take((KNOCK_BYTES - said.len()) as u64).read_to_end(said) {
        Ok(_) => said.len() == KNOCK_BYTES,
        Err(cause) => cause.kind() == io::ErrorKind::WouldBlock,
    }
}

/// Compares in constant time, so that the timing reveals nothing of the secret.
fn is_knock(said: &[u8], secret: Secret) -> bool {
    PROTOCOL.iter().chain(&secret).zip(said).fold(0, |difference, (a, b)| difference | a ^ b) == 0
}
