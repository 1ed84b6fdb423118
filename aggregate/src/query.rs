//! What `run` computes: the key columns, the aggregates, and when rows are emitted.

use std::time::Duration;

use jiff::tz::TimeZone;
use resurge_cli::{Failure, Result};

use super::entry::Aside;
use super::flags::{Emit, Format, RunFlags};
use super::names;
use super::window::Window;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Function {
    Sum,
    Min,
    Max,
    Mean,
}

const FUNCTIONS: [(&str, Function); 4] = [
    ("sum", Function::Sum),
    ("min", Function::Min),
    ("max", Function::Max),
    ("mean", Function::Mean),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Aggregate {
    Count,
    /// A function of one of the query's `values`.
    Of(Function, usize),
}

/// A column of the output.
#[derive(Debug)]
pub(crate) struct Heading {
    pub name: String,
    pub is_text: bool,
}

impl Heading {
    fn text(name: impl Into<String>) -> Self {
        Self { name: name.into(), is_text: true }
    }

    fn number(name: impl Into<String>) -> Self {
        Self { name: name.into(), is_text: false }
    }
}

#[derive(Debug)]
pub(crate) struct Query {
    pub keys: Vec<String>,
    /// The numeric columns, each once.
    pub values: Vec<String>,
    pub window: Option<Window>,
    pub aggregates: Vec<Aggregate>,
    /// The keys, the ends of the window, then the aggregates.
    pub headings: Vec<Heading>,
    /// Which of the source's columns a late row shows: the first of each name.
    pub late_columns: Vec<usize>,
    pub emit: Emit,
    pub format: Format,
}

impl Query {
    pub(crate) fn new(flags: &RunFlags) -> Result<Self> {
        let time = &flags.time;
        let zone = time.window_zone.clone().map(|name| match TimeZone::get(&name) {
            Ok(zone) => Ok((name, zone)),
            Err(_) => Err(Failure::usage(format!("this machine knows no time zone {name:?}"))
                .with_hint("a name such as UTC, Europe/Paris or America/New_York")),
        });
        let zone = zone.transpose()?;
        let window = time.time.clone().zip(time.window).map(|(column, size)| Window {
            column,
            size,
            lateness: time.lateness,
            time_zone: time.time_zone.clone(),
            zone,
        });
        if flags.input.follow && window.is_some() && time.lateness.is_none() {
            return Err(Failure::usage("--follow cannot tell when a window is complete")
                .with_hint("--lateness 10m, or however far out of order the rows may be"));
        }
        let ends = window.iter().flat_map(|_| ["window_start", "window_end"]);
        let keys: Vec<_> = flags.key.iter().flat_map(|list| names::split(list)).collect();
        let mut query = Self {
            values: Vec::new(),
            headings: keys.iter().map(Heading::text).chain(ends.map(Heading::text)).collect(),
            keys,
            window,
            aggregates: Vec::new(),
            late_columns: Vec::new(),
            emit: flags.emit,
            format: flags.format,
        };
        let mut aggregates = flags.agg.iter().flat_map(|list| names::split(list));
        aggregates.try_for_each(|aggregate| query.add(aggregate.trim()))?;
        let columns: Vec<_> = query.columns().collect();
        let is_first = |index: &usize| !columns[..*index].contains(&columns[*index]);
        query.late_columns = (0..columns.len()).filter(is_first).collect();

        let names: Vec<_> = query.headings.iter().map(|heading| &heading.name).collect();
        match names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
            Some((_, name)) => {
                Err(Failure::usage(format!("two output columns are named {name:?}"))
                    .with_hint("leave one of them out of --key or --agg"))
            }
            None => Ok(query),
        }
    }

    fn add(&mut self, aggregate: &str) -> Result<()> {
        if aggregate == "count" {
            self.aggregates.push(Aggregate::Count);
            self.headings.push(Heading::number(aggregate));
            return Ok(());
        }
        let (name, column) = aggregate.split_once(':').unwrap_or((aggregate, ""));
        let known = FUNCTIONS.iter().find(|(known, _)| *known == name && !column.is_empty());
        let &(_, function) = known.ok_or_else(|| {
            Failure::usage(format!("--agg does not know {aggregate:?}"))
                .with_hint("count, sum:COLUMN, min:COLUMN, max:COLUMN or mean:COLUMN")
        })?;
        let value = self.values.iter().position(|value| value == column).unwrap_or_else(|| {
            self.values.push(column.to_owned());
            self.values.len() - 1
        });
        self.aggregates.push(Aggregate::Of(function, value));
        self.headings.push(Heading::number(format!("{name}_{column}")));
        Ok(())
    }

    /// The source's columns: the keys, the values, then the time.
    fn columns(&self) -> impl Iterator<Item = &String> {
        self.keys.iter().chain(&self.values).chain(self.window.iter().map(|it| &it.column))
    }

    /// How many of the output's columns tell its rows apart.
    pub(crate) fn group_width(&self) -> usize {
        self.headings.len() - self.aggregates.len()
    }

    pub(crate) fn headings_of(&self, aside: Aside) -> Vec<Heading> {
        let mut headings = vec![Heading::text("file"), Heading::number("line")];
        if aside == Aside::Rejected {
            headings.push(Heading::text("cause"));
            return headings;
        }
        let columns: Vec<_> = self.columns().collect();
        // The user's columns keep their names, so an added column that would clash gets
        // underscores.
        for heading in &mut headings {
            while columns.contains(&&heading.name) {
                heading.name.insert(0, '_');
            }
        }
        headings.extend(self.late_columns.iter().map(|&index| Heading::text(columns[index])));
        headings
    }

    /// The query's identity, in the words of its flags. It is stored with the state, so that
    /// another query cannot resume from it.
    pub(crate) fn identity(&self) -> String {
        let aggregates = self.headings[self.group_width()..].iter();
        let aggregates: Vec<_> = aggregates.map(|it| it.name.replacen('_', ":", 1)).collect();
        let mut words = String::from("run");
        words
            .extend((!self.keys.is_empty()).then(|| format!(" --key {}", names::join(&self.keys))));
        words += &format!(" --agg {}", names::join(&aggregates));
        if let Some(Window { column, size, lateness, time_zone, zone }) = &self.window {
            words += &format!(" --time {column} --window {size}");
            let lateness_ms = lateness.as_ref().map(Duration::as_millis);
            words.extend(lateness_ms.map(|lateness| format!(" --lateness {lateness}ms")));
            words.extend(time_zone.as_ref().map(|zone| format!(" --time-zone {zone}")));
            words.extend(zone.as_ref().map(|(zone, _)| format!(" --window-zone {zone}")));
        }
        words.extend((self.format == Format::Csv).then_some(" --format csv"));
        words + if self.emit == Emit::Final { " --emit final" } else { " --emit updates" }
    }
}
