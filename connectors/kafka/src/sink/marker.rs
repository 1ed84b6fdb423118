//! The progress marker, which each transaction writes beside its output. Pure logic: it says which
//! staged output is in the topic already.

use resurge::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::staged::Staged;

/// Stored as JSON in the sink's marker topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Marker {
    pub run: u64,
    /// For each task, how many of its records of that run are committed.
    pub records: Vec<u64>,
}

impl Marker {
    /// The marker once all of a checkpoint's output is committed.
    pub(super) fn after(staged: &[Staged]) -> Self {
        let tasks = staged.iter().map(|it| it.task + 1).max().unwrap_or(0);
        let mut marker =
            Self { run: staged.first().map_or(0, |it| it.run), records: vec![0; tasks] };
        staged.iter().for_each(|it| marker.records[it.task] = it.end);
        marker
    }
}

/// How many of each task's records the marker covers, of the run that staged this output.
fn counts<'a>(staged: &Staged, last: Option<&'a Marker>) -> &'a [u64] {
    last.filter(|last| last.run == staged.run).map_or(&[], |last| &last.records)
}

/// Fails if the topic has output that is newer than the checkpoint.
pub(super) fn refuse_if_behind(staged: &[Staged], last: Option<&Marker>) -> Result<()> {
    let Some(first @ Staged { sink_id, run, .. }) = staged.first() else { return Ok(()) };
    let ends = Marker::after(staged).records;
    let is_ahead = |(task, count): (usize, &u64)| ends.get(task).is_none_or(|end| count > end);
    if last.is_some_and(|last| last.run > *run)
        || counts(first, last).iter().enumerate().any(is_ahead)
    {
        let message = format!(
            "the Kafka sink {sink_id:?} has committed output that is newer than this checkpoint: the \
             state folder is an old copy, or another job has used that id"
        );
        return Err(Error::new(ErrorKind::Mismatch, message).with_hint(
            "the latest state folder; or go back to a savepoint or an earlier checkpoint, which repeats output",
        ));
    }
    Ok(())
}

/// The part of a checkpoint's output that is still to be written, given the topic's last marker.
pub(super) fn uncommitted<'a>(
    staged: &'a [Staged],
    last: Option<&Marker>,
) -> Result<Vec<&'a Staged>> {
    refuse_if_behind(staged, last)?;
    let Some(any @ Staged { sink_id, .. }) = staged.first() else { return Ok(Vec::new()) };
    let committed = |task: usize| counts(any, last).get(task).copied().unwrap_or(0);
    let rest = Vec::from_iter(staged.iter().filter(|it| it.end > it.start.max(committed(it.task))));
    let mut firsts = rest.chunk_by(|a, b| a.task == b.task).map(|of_task| of_task[0]);
    if firsts.any(|first| last.is_none() || first.start != committed(first.task)) {
        let message = format!(
            "the marker of the Kafka sink {sink_id:?} is missing or out of date, so it is not known \
             whether the last checkpoint's output was committed"
        );
        return Err(Error::new(ErrorKind::Mismatch, message).with_hint(
            "the cluster that the job wrote to; or go back to a savepoint or a checkpoint",
        ));
    }
    Ok(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is left of run 5's output, where each entry is a task with its start and end.
    fn left(
        staged: &[(usize, u64, u64)],
        last: Option<(u64, &[u64])>,
    ) -> Result<Vec<(usize, u64)>> {
        let staged = Vec::from_iter(staged.iter().map(|&(task, start, end)| Staged {
            sink_id: "id".into(),
            run: 5,
            task,
            start,
            end,
            records: Vec::new(),
        }));
        let last = last.map(|(run, records)| Marker { run, records: records.to_vec() });
        Ok(uncommitted(&staged, last.as_ref())?.iter().map(|it| (it.task, it.start)).collect())
    }

    #[test]
    fn output_is_written_unless_the_marker_covers_it() {
        let staged = [(0, 3, 7), (0, 7, 9), (1, 2, 2)];
        assert_eq!(left(&staged, Some((5, &[3, 2]))).unwrap(), [(0, 3), (0, 7)]);
        assert_eq!(left(&staged, Some((5, &[7, 2]))).unwrap(), [(0, 7)]);
        assert_eq!(left(&staged, Some((5, &[9, 2]))).unwrap(), []);
    }

    #[test]
    fn the_first_output_of_a_run_follows_any_older_marker() {
        for last in [Some((0, &[][..])), Some((4, &[80, 90, 100]))] {
            assert_eq!(left(&[(0, 0, 7), (1, 0, 0)], last).unwrap(), [(0, 0)]);
        }
    }

    #[test]
    fn a_checkpoint_that_is_older_than_the_output_is_refused() {
        for last in [(6, &[1][..]), (5, &[8]), (5, &[7, 1])] {
            let error = left(&[(0, 7, 7)], Some(last)).unwrap_err();
            assert!(error.to_string().contains("newer than this checkpoint"), "{error}");
        }
    }

    #[test]
    fn a_lost_marker_is_refused_only_if_there_is_output_to_decide_on() {
        for last in [None, Some((4, &[3][..])), Some((5, &[2]))] {
            assert!(left(&[(0, 3, 7)], last).unwrap_err().to_string().contains("missing"));
            assert_eq!(left(&[(0, 7, 7)], last).unwrap(), []);
        }
        assert!(left(&[(0, 0, 7)], None).unwrap_err().to_string().contains("missing"));
    }

    #[test]
    fn a_marker_keeps_its_stored_form() {
        let marker = Marker { run: 5, records: vec![9, 2] };
        assert_eq!(serde_json::to_string(&marker).unwrap(), r#"{"run":5,"records":[9,2]}"#);
    }
}
