//! Commits each checkpoint's staged output in one short transaction, together with a marker.

use std::time::Instant;

use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseRecord, Producer as _};
use resurge::Result;

use super::Settings;
use super::marker::{Marker, refuse_if_behind, uncommitted};
use super::producer::Producer;
use super::staged::Staged;
use crate::connection::{CONNECT_TIMEOUT, REQUEST_TIMEOUT};

const LOG_TARGET: &str = "resurge::kafka";

/// There is one for each run. It never makes a second producer after a failure, because that would
/// fence a later run, and not be fenced by it.
pub(super) struct Transactions {
    producer: Producer,
    marker_topic: String,
    last: Option<Marker>,
    state: State,
}

/// Where the last try has left the transaction.
enum State {
    Closed,
    /// It must be aborted.
    Open,
    /// The broker may have committed it, with this marker. Only asking again tells.
    Committing(Marker),
}

impl Transactions {
    /// Fences every older producer of this sink, which settles its transaction, and then reads the
    /// marker.
    pub(super) fn take_over(settings: &Settings, staged: &[Staged]) -> Result<Self> {
        let marker_topic = format!("{}-commits", settings.id);
        let producer = Producer::open(settings, true)?;
        producer.topics.require_markers(&marker_topic)?;
        // A start from an old copy of the state must not fence the run that has the current one.
        if !staged.is_empty() {
            refuse_if_behind(staged, producer.topics.last_marker(&marker_topic)?.as_ref())?;
        }
        // Without a connection, librdkafka would look for the coordinator only after half a second.
        let _ = producer.client.client().fetch_metadata(Some(&settings.topic), CONNECT_TIMEOUT);
        // A broker's first transaction creates its log of them, which can take long.
        let fenced = producer.client.init_transactions(3 * REQUEST_TIMEOUT);
        fenced.map_err(|error| producer.failure_of(&error))?;
        let last = producer.topics.last_marker(&marker_topic)?;
        tracing::debug!(target: LOG_TARGET, id = settings.id, ?last, "older producers are fenced");
        let mut transactions = Self { producer, marker_topic, last, state: State::Closed };
        // From here on there is always a marker, so one that is missing has been lost.
        if transactions.last.is_none() && staged.iter().all(Staged::is_empty) {
            transactions.transact(&[], Marker { run: 0, records: Vec::new() })?;
        }
        Ok(transactions)
    }

    pub(super) fn last_run(&self) -> u64 {
        self.last.as_ref().map_or(0, |marker| marker.run)
    }

    /// Writes what the marker does not cover, and says how many records that was.
    pub(super) fn commit(&mut self, staged: &[Staged]) -> Result<u64> {
        self.settle()?;
        let rest = uncommitted(staged, self.last.as_ref())?;
        if !rest.is_empty() {
            self.transact(&rest, Marker::after(staged))?;
        }
        Ok(rest.iter().map(|it| it.end - it.start).sum())
    }

    fn transact(&mut self, staged: &[&Staged], marker: Marker) -> Result<()> {
        self.call(self.producer.client.begin_transaction())?;
        (self.state, self.producer.transaction_began) = (State::Open, Some(Instant::now()));
        let outcome = self.write(staged, &marker);
        if outcome.is_err() {
            // An open transaction holds up every reader of the topic. A retry repeats the abort.
            let _ = self.settle();
        }
        outcome?;
        self.state = State::Committing(marker);
        self.finish()
    }

    fn write(&mut self, staged: &[&Staged], marker: &Marker) -> Result<()> {
        let json = serde_json::to_vec(marker).expect("it is only numbers");
        let record = BaseRecord::to(&self.marker_topic).partition(0);
        let record = record.key(self.producer.settings.id.as_bytes()).payload(&json[..]);
        if !self.producer.enqueue(record, &|| Ok(()))? {
            let too_large = rdkafka::error::RDKafkaErrorCode::MessageSizeTooLarge;
            return self.call(Err(KafkaError::MessageProduction(too_large)));
        }
        staged.iter().try_for_each(|it| self.producer.send_all(&it.records, &|| Ok(())))?;
        self.producer.flush(&|| Ok(()))
    }

    fn finish(&mut self) -> Result<()> {
        let outcome = self.producer.client.commit_transaction(REQUEST_TIMEOUT);
        match (&outcome, std::mem::replace(&mut self.state, State::Closed)) {
            (Ok(()), State::Committing(marker)) => {
                tracing::debug!(target: LOG_TARGET, ?marker, "a transaction is committed");
                (self.last, self.producer.transaction_began) = (Some(marker), None);
            }
            (Err(KafkaError::Transaction(error)), _) if error.txn_requires_abort() => {
                self.state = State::Open;
            }
            (_, state) => self.state = state,
        }
        self.call(outcome)
    }

    /// Ends the transaction that a failed try has left.
    fn settle(&mut self) -> Result<()> {
        match self.state {
            State::Closed => Ok(()),
            State::Committing(_) => self.finish(),
            State::Open => {
                self.producer.discard_queued();
                self.call(self.producer.client.abort_transaction(REQUEST_TIMEOUT))?;
                self.producer.forget_failures();
                (self.state, self.producer.transaction_began) = (State::Closed, None);
                Ok(())
            }
        }
    }

    fn call(&self, outcome: KafkaResult<()>) -> Result<()> {
        outcome.map_err(|error| self.producer.failure_of(&error))
    }
}
