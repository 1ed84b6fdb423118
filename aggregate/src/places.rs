//! Where `run` reads and writes: files, folders and topics.

use std::collections::BTreeSet;
use std::path::Path;

use resurge_cli::{Failure, Result};

use super::flags::{Format, RunFlags};
use super::kafka_flags::Address;

pub(crate) struct Inputs<'a> {
    pub files: Vec<&'a Path>,
    pub topics: Vec<Address>,
}

impl<'a> Inputs<'a> {
    pub(crate) fn of(flags: &'a RunFlags) -> Result<Self> {
        let mut inputs = Self { files: Vec::new(), topics: Vec::new() };
        for input in &flags.inputs {
            match Address::parse(input)? {
                None => inputs.files.push(input),
                Some(Address { topic, .. }) if inputs.topics.iter().any(|it| it.topic == topic) => {
                    return Err(Failure::usage(format!("two inputs are topics named {topic:?}"))
                        .with_hint("leave one out"));
                }
                Some(address) => inputs.topics.push(address),
            }
        }
        if flags.time.max_jump.is_some() && inputs.files.is_empty() {
            return Err(
                Failure::usage("--max-jump applies to files only").with_hint("leave it out")
            );
        }
        Ok(inputs)
    }

    /// What the inputs add to the job's identity. The file source checks its own.
    pub(crate) fn identity(&self) -> String {
        let topics = BTreeSet::from_iter(self.topics.iter().map(|address| &address.topic));
        topics.into_iter().map(|topic| format!(" kafka://…/{topic}")).collect()
    }

    pub(crate) fn check_beside(&self, output: Option<&Output<'_>>) -> Result<()> {
        match output {
            Some(Output::Topic(address)) if self.topics.contains(address) => {
                Err(Failure::usage("the job would read its own results")
                    .with_hint("another topic for --out"))
            }
            _ => Ok(()),
        }
    }
}

pub(crate) enum Output<'a> {
    Folder(&'a Path),
    Topic(Address),
}

impl<'a> Output<'a> {
    /// `None` if the results are printed.
    pub(crate) fn of(flags: &'a RunFlags) -> Result<Option<Self>> {
        let Some(out) = &flags.out else { return Ok(None) };
        let Some(address) = Address::parse(out)? else { return Ok(Some(Self::Folder(out))) };
        let (problem, hint) = if flags.state.state.is_none() {
            ("a topic cannot hold the job's checkpoints", "--state DIR")
        } else if flags.format != Format::Jsonl {
            ("a topic's values are JSON objects", "leave --format out")
        } else if flags.roll_size.is_some() || flags.roll_age.is_some() {
            ("a topic has no parts to roll", "leave --roll-size and --roll-age out")
        } else {
            return Ok(Some(Self::Topic(address)));
        };
        Err(Failure::usage(problem).with_hint(hint))
    }

    pub(crate) fn folder(&self) -> Option<&'a Path> {
        match self {
            Self::Folder(folder) => Some(folder),
            Self::Topic(_) => None,
        }
    }
}
