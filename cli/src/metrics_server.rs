//! Serves `/metrics` from one thread that never waits for a client.
//!
//! A page is rendered whole before its first byte is sent. So a client that stalls holds a copy of
//! the text, and nothing of the engine's.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use resurge::{Config, Dataflow, Job, Metrics};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::cli::{Failure, Result};

/// One more pushes out the oldest, so that stalled clients cannot lock a scraper out.
const MAX_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(30);
const TICK: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
const RETRY_ACCEPT: Duration = Duration::from_millis(100);

/// A process has one server, which shows the job that started last.
static SERVING: Mutex<Option<SocketAddr>> = Mutex::new(None);
static SHOWN: Mutex<Option<Metrics>> = Mutex::new(None);

/// Starts a job, and shows it at `address`. An address that is taken leaves the job's state alone.
pub fn start_job(flow: Dataflow, config: Config, address: Option<SocketAddr>) -> Result<Job> {
    let Some(address) = address else { return Ok(flow.start(config)?) };
    listen(address)?;
    let job = flow.start(config)?;
    *SHOWN.lock().expect("no holder panics") = Some(job.metrics());
    Ok(job)
}

/// Starts the server, unless it runs already, and says where it is.
pub fn listen(address: SocketAddr) -> Result<SocketAddr> {
    let mut serving = SERVING.lock().expect("no holder panics");
    if let Some(bound) = *serving {
        return Ok(bound);
    }
    let page = || SHOWN.lock().expect("no holder panics").as_ref().map(Metrics::render);
    let bound = serve(address, page).map_err(|cause| {
        Failure::new(format!("cannot serve metrics at {address}: {cause}"))
            .with_hint("--metrics with a free port, on an address of this machine")
    })?;
    Ok(*serving.insert(bound))
}

/// A client for the server above.
pub fn scrape(address: SocketAddr) -> io::Result<String> {
    let reply = exchange(address, "GET /metrics HTTP/1.0\r\n\r\n")?;
    let parts = reply.split_once("\r\n\r\n").filter(|(head, _)| head.starts_with("HTTP/1.1 200"));
    parts.map(|(_, page)| page.to_owned()).ok_or_else(|| io::Error::other(reply.clone()))
}

fn exchange(address: SocketAddr, request: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(request.as_bytes())?;
    io::read_to_string(stream)
}

trait Page: Fn() -> Option<String> + Send + 'static {}

impl<P: Fn() -> Option<String> + Send + 'static> Page for P {}

fn serve(address: SocketAddr, page: impl Page) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let (bound, mut clients) = (listener.local_addr()?, VecDeque::new());
    std::thread::Builder::new().name("resurge-metrics".into()).spawn(move || {
        loop {
            turn(&listener, &mut clients, &page);
        }
    })?;
    Ok(bound)
}

fn turn(listener: &TcpListener, clients: &mut VecDeque<Client>, page: &impl Page) {
    let mut watched: Vec<_> = clients.iter().map(Client::interest).collect();
    watched.push(PollFd::new(listener, PollFlags::IN));
    // Everything is tried below, so it does not matter why the wait ended.
    let _ = poll(&mut watched, Some(&TICK));
    clients.retain_mut(|client| {
        client.since.elapsed() < PATIENCE
            && client.advance(page).is_err_and(|cause| cause.kind() == ErrorKind::WouldBlock)
    });
    match listener.accept().and_then(|(stream, _)| Client::new(stream)) {
        Ok(client) => {
            clients.push_front(client);
            clients.truncate(MAX_CLIENTS);
        }
        Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
        // Out of descriptors, most likely. The listener stays ready, and must not be spun on.
        Err(_) => std::thread::sleep(RETRY_ACCEPT),
    }
}

struct Client {
    stream: TcpStream,
    since: Instant,
    phase: Phase,
}

enum Phase {
    Asking(Vec<u8>),
    Answering { reply: Vec<u8>, sent: usize },
}

impl Client {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, since: Instant::now(), phase: Phase::Asking(Vec::new()) })
    }

    fn interest(&self) -> PollFd<'_> {
        let is_asking = matches!(self.phase, Phase::Asking(_));
        PollFd::new(&self.stream, if is_asking { PollFlags::IN } else { PollFlags::OUT })
    }

    /// Goes on until the exchange is over, or the socket would block.
    fn advance(&mut self, page: &impl Page) -> io::Result<()> {
        loop {
            match &mut self.phase {
                Phase::Asking(request) => {
                    let mut piece = [0; 1024];
                    match self.stream.read(&mut piece)? {
                        0 => return Ok(()),
                        read => request.extend(&piece[..read]),
                    }
                    if let Some(reply) = reply(request, page) {
                        self.phase = Phase::Answering { reply, sent: 0 };
                    }
                }
                Phase::Answering { reply, sent } if *sent == reply.len() => return Ok(()),
                Phase::Answering { reply, sent } => *sent += self.stream.write(&reply[*sent..])?,
            }
        }
    }
}

/// `None` while the request is incomplete.
fn reply(bytes: &[u8], page: &impl Page) -> Option<Vec<u8>> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    let parsed = request.parse(bytes);
    let path = request.path.and_then(|target| target.split('?').next());
    let (status, body) = match (parsed, request.method, path) {
        (Ok(httparse::Status::Partial), ..) if bytes.len() < MAX_REQUEST_BYTES => return None,
        (Ok(httparse::Status::Partial) | Err(_), ..) => ("400 Bad Request", String::new()),
        (_, Some("GET" | "HEAD"), Some("/metrics")) => match page() {
            Some(page) => ("200 OK", page),
            None => ("503 Service Unavailable", "The job is starting.\n".into()),
        },
        (_, _, Some("/metrics")) => ("405 Method Not Allowed\r\nAllow: GET, HEAD", String::new()),
        _ => ("404 Not Found", "The metrics are at /metrics.\n".into()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    Some((head + if request.method == Some("HEAD") { "" } else { &body }).into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn serving(page: Option<String>) -> SocketAddr {
        serve(([127, 0, 0, 1], 0).into(), move || page.clone()).unwrap()
    }

    #[test]
    fn clients_that_stall_in_either_direction_hold_up_no_other() {
        // More than a socket's buffers take.
        let page = "x".repeat(32 << 20);
        let address = serving(Some(page.clone()));
        let connect = || TcpStream::connect(address).unwrap();
        let mut silent: Vec<_> = (0..2 * MAX_CLIENTS).map(|_| connect()).collect();
        let mut deaf = connect();
        deaf.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
        deaf.read_exact(&mut [0]).unwrap();
        assert!(scrape(address).unwrap() == page);
        assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
        assert!(io::read_to_string(deaf).unwrap().ends_with(&page));
    }

    #[test]
    fn each_wrong_request_gets_its_status() {
        let (ready, starting) = (serving(Some("page".into())), serving(None));
        let endless = format!("{:a<MAX_REQUEST_BYTES$}", "GET /");
        for (address, request, status) in [
            (ready, "HEAD /metrics?a=b HTTP/1.1\r\n\r\n", "200"),
            (ready, "GET / HTTP/1.1\r\n\r\n", "404"),
            (ready, "POST /metrics HTTP/1.1\r\n\r\n", "405"),
            (ready, "\0\r\n", "400"),
            (ready, &endless, "400"),
            (starting, "GET /metrics HTTP/1.1\r\n\r\n", "503"),
        ] {
            let reply = exchange(address, request).unwrap();
            assert!(reply[9..].starts_with(status) && !reply.ends_with("page"), "{reply}");
        }
    }
}
