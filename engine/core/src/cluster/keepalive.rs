//! Detects a cut link between two processes that have no [`super::ControlConnection`], by the kernel's
//! keep-alive probes on an idle connection.
//!
//! A data connection cannot do that. The kernel probes only while it has nothing to send, and a
//! limit on unsent bytes would also fail a healthy peer whose operator blocks for a while.

use std::io::{self, Read};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt;

use crate::error::Error;
use crate::io::Spawner;

pub(crate) struct LinkWatcher {
    /// The idle connections, each with the name of its peer.
    links: Arc<[(String, TcpStream)]>,
    thread: Option<JoinHandle<()>>,
}

impl LinkWatcher {
    /// `listener` gets an error for the first link that breaks. A peer that closes its end is not
    /// reported here, since the data connections find that out.
    pub(crate) fn start(
        links: Vec<(String, TcpStream)>,
        listener: impl FnOnce(Error) + Send + 'static,
    ) -> io::Result<Self> {
        let links: Arc<[_]> = links.into();
        let watched = links.clone();
        let watch = move || {
            let streams = || watched.iter().map(|(_, stream)| stream);
            let broken = loop {
                if let Some(index) = first_ready(streams(), PollFlags::IN, None) {
                    break index;
                }
            };
            let (peer, stream) = &watched[broken];
            if let Err(cause) = (&*stream).read(&mut [0]) {
                listener(Error::lost_peer(peer, cause));
            }
        };
        let thread = if links.is_empty() {
            None
        } else {
            Some(Spawner::like_this_thread().spawn("resurge-watch", watch)?)
        };
        Ok(Self { links, thread })
    }
}

impl Drop for LinkWatcher {
    fn drop(&mut self) {
        for (_, stream) in self.links.iter() {
            let _ = stream.shutdown(Shutdown::Read);
        }
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Has the kernel break an idle connection whose other end has been unreachable for about `silence`.
pub(super) fn enable_keepalive(stream: &TcpStream, silence: Duration) -> io::Result<()> {
    // The kernel counts in whole seconds, and sends at most 127 probes.
    let seconds = silence.as_secs().clamp(3, 86_400);
    let interval = seconds.div_ceil(10);
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, Duration::from_secs(interval))?;
    sockopt::set_tcp_keepintvl(stream, Duration::from_secs(interval))?;
    Ok(sockopt::set_tcp_keepcnt(stream, (seconds.div_ceil(interval) - 1) as u32)?)
}

/// The index of a stream that has this event, or has broken. The wait may end early.
pub(super) fn first_ready<'a>(
    streams: impl IntoIterator<Item = &'a TcpStream>,
    event: PollFlags,
    timeout: Option<Duration>,
) -> Option<usize> {
    let mut watched: Vec<_> = streams.into_iter().map(|it| PollFd::new(it, event)).collect();
    poll(&mut watched, timeout.and_then(|it| Timespec::try_from(it).ok()).as_ref()).ok()?;
    watched.iter().position(|stream| !stream.revents().is_empty())
}
