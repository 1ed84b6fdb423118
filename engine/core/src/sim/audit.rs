//! Works out what a script must publish, with none of the engine's code, and compares.

use std::collections::{BTreeMap, BTreeSet};

use super::Checked;
use super::script::{Branch, Item, Script, Shape, Step, TOTAL_MILLISECONDS};
use super::services::BRANCH;
use super::sink::{Fact, PublishedLog};
use crate::store::{Folder, Name};

/// Checks the published output, and returns the number of facts.
pub(super) fn output(script: &Script, published_log: &PublishedLog) -> Checked<u64> {
    let (expected, published) = (expected(script), published_log.published());
    if let Some((fact, count)) =
        published.iter().find(|(fact, count)| **count > 1 || !expected.contains(fact))
    {
        return Err(format!(
            "{fact:?} was published {count} times, and is due {}",
            u8::from(expected.contains(fact))
        ));
    }
    match expected.iter().find(|fact| !published.contains_key(fact)) {
        Some(fact) => Err(format!("{fact:?} was never published")),
        None => Ok(expected.len() as u64),
    }
}

/// Every checkpoint in the folder must be whole. After a `tidy` end nothing else may be left.
pub(super) fn store(folder: &Folder, tidy: bool) -> Checked {
    let check = || -> crate::Result<Option<Name>> {
        let mut needed = BTreeSet::new();
        for id in folder.checkpoints()? {
            let manifest = folder.read_manifest(id)?;
            folder.check_all(&manifest)?;
            needed.extend(manifest.files().into_iter().map(Name::Data).chain([Name::Manifest(id)]));
        }
        let mut others = folder.list()?.into_iter().filter(|name| !needed.contains(name));
        Ok(others.find(|name| tidy && !matches!(name, Name::Claim(_))))
    };
    match check() {
        Ok(None) => Ok(()),
        Ok(Some(orphan)) => Err(format!("{orphan} was never deleted")),
        Err(error) => Err(format!("a completed checkpoint cannot be restored: {error}")),
    }
}

/// A savepoint that was reported as written must be there, and whole.
pub(super) fn savepoint(folder: &Folder) -> Checked {
    match folder.checkpoints() {
        Ok(ids) if ids.len() == 1 => store(folder, false),
        found => Err(format!("a savepoint holds the checkpoints {found:?}")),
    }
}

fn expected(script: &Script) -> BTreeSet<Fact> {
    let passed =
        script.items().map(|item| Fact::Passed { split: item.split, position: item.position });
    let mut facts: BTreeSet<_> = passed.collect();
    for (step, kind) in script.steps.iter().enumerate() {
        match kind {
            Step::Ordered => {
                let last: BTreeMap<_, _> =
                    script.items().map(|item| ((item.key, item.split), item)).collect();
                let open = last.into_iter().filter(|(_, item)| !item.ends_episode);
                facts.extend(open.map(|((key, split), item)| Fact::Open {
                    step,
                    key,
                    split,
                    length: item.rank + 1,
                }));
            }
            Step::Tally => {
                let counts = count(script.items().map(|item| item.other_key()));
                facts.extend(counts.map(|(key, count)| Fact::Tally { step, key, count }));
            }
            Step::Queue | Step::Timers | Step::Evolving => {
                facts.extend(script.items().map(|item| Fact::Released {
                    step,
                    split: item.split,
                    position: item.position,
                }))
            }
            Step::Rebalance | Step::Calls => {}
        }
        let poison = script.items().filter(|it| *kind == Step::Evolving && it.has_poison_copy());
        facts.extend(poison.map(|it| Fact::SetAside {
            step,
            split: it.split,
            position: it.position,
        }));
    }
    facts.extend(script.branch.iter().flat_map(|&it| branch(script, it)));
    let mut totals = BTreeMap::new();
    for fact in script.windows.iter().flat_map(|&(_, shape)| windows(script, shape)) {
        if let Fact::Window { end, count, .. } = fact {
            *totals.entry(end - 1 - (end - 1).rem_euclid(TOTAL_MILLISECONDS)).or_default() += count;
        }
        facts.insert(fact);
    }
    facts.extend(totals.into_iter().map(|(start, count)| Fact::Total { start, count }));
    facts
}

fn branch(script: &Script, branch: Branch) -> impl Iterator<Item = Fact> {
    let mut alive = BTreeMap::new();
    script.items().map(move |&Item { split, position, key, time, .. }| {
        let Branch::Expiry { lifetime } = branch else {
            return Fact::Released { step: BRANCH, split, position };
        };
        let (written, length) = alive.entry((split, key)).or_insert((time, 0));
        *length = if *written + lifetime as i64 <= time { 1 } else { *length + 1 };
        *written = time.max(*written);
        Fact::Alive { split, position, length: *length }
    })
}

fn windows(script: &Script, shape: Shape) -> Vec<Fact> {
    let mut events: Vec<_> = script.items().map(|item| (item.key, item.time)).collect();
    events.sort_unstable();
    match shape {
        Shape::Sliding { size, slide, .. } => {
            let (size, slide) = (size as i64, slide as i64);
            let starts = |&(key, time): &(u64, i64)| {
                let starts = (0..).map(move |back| (key, (time.div_euclid(slide) - back) * slide));
                starts.take_while(move |(_, start)| start + size > time)
            };
            let counts = count(events.iter().flat_map(starts));
            counts
                .map(|((key, start), count)| Fact::Window { key, start, end: start + size, count })
                .collect()
        }
        Shape::Session { gap } => {
            let sessions = events.chunk_by(|a, b| a.0 == b.0 && b.1 - a.1 < gap as i64);
            let fact = |session: &[(u64, i64)]| {
                let ((key, start), (_, last)) = (session[0], session[session.len() - 1]);
                Fact::Window { key, start, end: last + gap as i64, count: session.len() as u64 }
            };
            sessions.map(fact).collect()
        }
    }
}

fn count<T: Ord>(values: impl Iterator<Item = T>) -> impl Iterator<Item = (T, u64)> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter()
}
