//! One key's running values.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::number::Number;
use super::query::{Aggregate, Function, Query};
use super::sum::Sum;

#[derive(Serialize, Deserialize)]
pub(crate) struct Totals {
    rows: u64,
    /// One for each of the query's value columns.
    columns: Vec<Column>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Column {
    /// How many values were not missing.
    count: u64,
    sum: Sum,
    min: Number,
    max: Number,
}

impl Totals {
    pub(crate) fn new(query: &Query) -> Self {
        Self { rows: 0, columns: vec![Column::default(); query.values.len()] }
    }

    #[inline]
    pub(crate) fn add(&mut self, values: impl Iterator<Item = Option<Number>>) {
        self.rows += 1;
        for (column, value) in self.columns.iter_mut().zip(values) {
            let Some(value) = value else { continue };
            if column.count == 0 || value.compare(column.min) == Ordering::Less {
                column.min = value;
            }
            if column.count == 0 || value.compare(column.max) == Ordering::Greater {
                column.max = value;
            }
            column.count += 1;
            column.sum.add(value);
        }
    }

    /// Writes one aggregate as a JSON number, or `null` if it is over no values.
    pub(crate) fn write(&self, aggregate: Aggregate, to: &mut Vec<u8>) {
        let Aggregate::Of(function, value) = aggregate else {
            return to.extend_from_slice(itoa::Buffer::new().format(self.rows).as_bytes());
        };
        let column = &self.columns[value];
        match function {
            _ if column.count == 0 => to.extend_from_slice(b"null"),
            Function::Sum => column.sum.write(to),
            Function::Min => column.min.write(to),
            Function::Max => column.max.write(to),
            Function::Mean => column.sum.write_mean(column.count, to),
        }
    }
}
