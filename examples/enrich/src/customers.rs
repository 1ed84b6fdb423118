//! A mock customer service on loopback, and its client. A request is a number, and the answer a word.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// The service hangs up on every request for this customer.
pub const LOST_CUSTOMER: u64 = 13;

pub async fn tier_of(service: SocketAddr, customer: u64) -> io::Result<String> {
    let (mut connection, mut tier) = (TcpStream::connect(service).await?, String::new());
    connection.write_u64(customer).await?;
    match connection.read_to_string(&mut tier).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(tier),
    }
}

/// Serves until the runtime ends.
pub async fn start_mock() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            tokio::spawn(answer(connection));
        }
    });
    Ok(address)
}

async fn answer(mut connection: TcpStream) -> io::Result<()> {
    let customer = connection.read_u64().await?;
    tokio::time::sleep(Duration::from_millis(5)).await;
    let tier = match customer {
        LOST_CUSTOMER => "",
        _ if customer.is_multiple_of(10) => "gold",
        _ => "basic",
    };
    connection.write_all(tier.as_bytes()).await
}
