//! An Apache Kafka source and sink for [`resurge`], exactly once however long the job was down.
//!
//! ```no_run
//! use std::io::Write;
//! use resurge::{Config, Dataflow};
//! use resurge_kafka::{Client, KafkaSink, KafkaSource};
//!
//! let client = Client::new("localhost:9092").option("group.id", "clicks");
//! let flow = Dataflow::new("clicks by user");
//! flow.source("clicks", KafkaSource::new(&client, "clicks"))
//!     .map(|message| message.key().unwrap_or_default().to_vec())
//!     .key_by(|user| user)
//!     .process("count", |count: &mut resurge::State<'_, u64>, user, out| {
//!         let count = count.or_insert_with(|| 0);
//!         *count += 1;
//!         out.emit((user, *count));
//!     })
//!     .sink(
//!         "counts",
//!         KafkaSink::<(Vec<u8>, u64)>::new(&client, "counts", "clicks", |(user, count), draft| {
//!             draft.key().extend(user);
//!             write!(draft.value(), "{count}").expect("a vector takes any bytes");
//!             Ok(())
//!         }),
//!     );
//! flow.start(Config::default().state_dir("state"))?.wait()?;
//! # Ok::<(), resurge::Error>(())
//! ```
//!
//! The client is librdkafka, which is compiled from source. No type of it is in this crate's API.
#![warn(missing_docs)]
#![warn(unreachable_pub)]

mod client;
mod connection;
mod headers;
mod native;
mod reports;
mod sink;
mod source;

pub use client::Client;
pub use sink::{Draft, KafkaSink};
pub use source::{KafkaSource, Message, Messages, Start};
