//! The `nexmark` scenario: events per second through the auction benchmark's queries.

use std::cell::OnceCell;

use clap::Args;
use resurge_cli::EngineFlags;
use resurge_nexmark::{Digest, EventFlags, Query};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Scenario, params};
use crate::results::Params;

#[derive(Args, Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Nexmark {
    /// The queries to run
    #[arg(long, default_value = "q0,q1,q2,q3,q5,q7,q8,q11")]
    pub query: Query,
    #[command(flatten)]
    pub events: EventFlags,
    #[command(flatten)]
    pub engine: EngineFlags,
    #[arg(skip)]
    #[serde(skip)]
    expected: OnceCell<Digest>,
}

impl Nexmark {
    /// The digest that the query must give. The first call takes a while, so it must stay outside
    /// every clock.
    pub(crate) fn expected(&self) -> Digest {
        *self.expected.get_or_init(|| resurge_nexmark::expected(self.query, &self.events))
    }
}

impl Scenario for Nexmark {
    const NAME: &str = "nexmark";

    fn params(&self) -> Params {
        params(json!({
            "query": self.query,
            "events": self.events.events,
            "event_rate": self.events.event_rate,
            "seed": self.events.seed,
            "parallelism": self.engine.tasks(),
        }))
    }
}
