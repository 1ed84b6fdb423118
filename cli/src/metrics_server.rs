//! Serves `/metrics` from one thread that never waits for a client.
//!
//! A page is rendered whole before its first byte is sent. So a client that stalls holds a copy of
//! the text, and nothing of the engine's.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use resurge::{Config, Dataflow, Job, Metrics};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::{Failure, Result};

/// A further client displaces the oldest, so that stalled clients cannot lock a scraper out.
const MAX_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A process has one server, which shows the job that started last.
static BOUND_ADDRESS: Mutex<Option<SocketAddr>> = Mutex::new(None);
static LATEST_JOB: Mutex<Option<Metrics>> = Mutex::new(None);

/// Renders the page, or returns `None` while no job has started.
type Render = Arc<dyn Fn() -> Option<String> + Send + Sync>;

/// Starts a job, and serves its metrics at `address`. The address is bound first, so that a port
/// in use fails the command before the job touches its state.
pub fn start_job(flow: Dataflow, config: Config, address: Option<SocketAddr>) -> Result<Job> {
    let Some(address) = address else { return Ok(flow.start(config)?) };
    listen(address)?;
    let job = flow.start(config)?;
    *LATEST_JOB.lock().expect("no holder panics") = Some(job.metrics());
    Ok(job)
}

/// Starts the server, unless it runs already, and returns the address that it is bound to.
pub fn listen(address: SocketAddr) -> Result<SocketAddr> {
    let mut bound_address = BOUND_ADDRESS.lock().expect("no holder panics");
    if let Some(bound) = *bound_address {
        return Ok(bound);
    }
    let render = || LATEST_JOB.lock().expect("no holder panics").as_ref().map(Metrics::render);
    let bound = spawn_server(address, Arc::new(render)).map_err(|cause| {
        Failure::new(format!("cannot serve metrics at {address}: {cause}"))
            .with_hint("--metrics with a free port, on an address of this machine")
    })?;
    Ok(*bound_address.insert(bound))
}

fn spawn_server(address: SocketAddr, render: Render) -> io::Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(TcpListener::bind(address))?;
    let bound = listener.local_addr()?;
    let thread = std::thread::Builder::new().name("resurge-metrics".into());
    thread.spawn(move || runtime.block_on(accept_clients(listener, render)))?;
    Ok(bound)
}

async fn accept_clients(listener: TcpListener, render: Render) {
    let mut clients = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // The process is probably out of descriptors, and retrying at once would spin.
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() == MAX_CLIENTS
            && let Some(oldest) = clients.pop_front()
        {
            oldest.abort();
        }
        clients.push_back(tokio::spawn(serve_client(stream, Arc::clone(&render))));
    }
}

async fn serve_client(stream: TcpStream, render: Render) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(respond(&request, &render))));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    // Without a shutdown, the client sees the end of the reply only once the socket is closed.
    // The leak scenario counts this process's descriptors at that moment. Errors are the client's.
    let _ = tokio::time::timeout(CLIENT_TIMEOUT, connection.without_shutdown()).await;
}

fn respond(request: &Request<Incoming>, render: &Render) -> Response<String> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => match render() {
            Some(page) => (StatusCode::OK, page),
            None => (StatusCode::SERVICE_UNAVAILABLE, "The job is starting.\n".into()),
        },
        (_, "/metrics") => (StatusCode::METHOD_NOT_ALLOWED, String::new()),
        _ => (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n".into()),
    };
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
        .header(ALLOW, "GET, HEAD")
        .body(body)
        .expect("the headers are valid")
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use super::*;

    const GET: &str = "GET /metrics HTTP/1.1\r\n\r\n";

    fn serving(page: Option<String>) -> SocketAddr {
        spawn_server(([127, 0, 0, 1], 0).into(), Arc::new(move || page.clone())).unwrap()
    }

    fn send(address: SocketAddr, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(CLIENT_TIMEOUT / 2)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    #[test]
    fn clients_that_stall_in_either_direction_hold_up_no_other() {
        // The page is larger than a socket's buffers, so sending it blocks.
        let page = "x".repeat(32 << 20);
        let address = serving(Some(page.clone()));
        let mut not_writing: Vec<_> = (0..2 * MAX_CLIENTS).map(|_| send(address, "")).collect();
        let mut not_reading = send(address, GET);
        not_reading.read_exact(&mut [0]).unwrap();
        assert!(io::read_to_string(send(address, GET)).unwrap().ends_with(&page));
        assert_eq!(not_writing[0].read(&mut [0]).unwrap(), 0, "the oldest was displaced");
        assert!(io::read_to_string(not_reading).unwrap().ends_with(&page));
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
            (ready, &endless, "431"),
            (starting, GET, "503"),
        ] {
            let reply = io::read_to_string(send(address, request)).unwrap();
            assert!(reply[9..].starts_with(status) && !reply.ends_with("page"), "{reply}");
        }
    }
}
