//! Reads several layers as one: each hash once, in order, with what the newest layer says of it.

use std::cmp::Reverse;
use std::ops::Range;
use std::task::Poll;

use super::LiveLayer;
use super::scan::{PageScan, Seek};
use crate::error::Result;
use crate::ids::KeyHash;
use crate::state::item::{needs_older, take_record};
use crate::store::page::PageKind;

/// Handling a record takes about as long as copying this many bytes more.
const RECORD_WORK: usize = 64;

/// A hash and its body, which is empty if its keys are gone.
type Bucket<'a> = (KeyHash, &'a [u8]);

pub(crate) struct Merge {
    /// The layers whose live groups the merge has not reached, the nearest last. Each has its age.
    waiting: Vec<(usize, LiveLayer)>,
    /// Oldest first.
    active: Vec<Input>,
    joined: Vec<u8>,
    work: usize,
}

struct Input {
    age: usize,
    layer: LiveLayer,
    reader: Reader,
    /// Where the next record is in the current page.
    next: usize,
    /// The current record's hash, and its body's place in the page. `None` once it has been used.
    head: Option<(KeyHash, Range<usize>)>,
}

enum Reader {
    Seeking(Seek),
    Scanning(PageScan),
    Ended,
}

impl Merge {
    /// `layers` are oldest first.
    pub(crate) fn new(layers: Vec<LiveLayer>) -> Self {
        let mut waiting: Vec<_> = layers.into_iter().enumerate().collect();
        waiting.sort_by_key(|(_, layer)| Reverse(layer.live.start));
        Self { waiting, active: Vec::new(), joined: Vec::new(), work: 0 }
    }

    /// The work done so far, in bytes, so that a caller can bound its step.
    pub(crate) fn work(&self) -> usize {
        self.work
    }

    /// Gives `None` after the last bucket.
    pub(crate) fn poll_next(&mut self) -> Result<Poll<Option<Bucket<'_>>>> {
        let hash = match self.poll_least()? {
            Poll::Ready(Some(hash)) => hash,
            other => return Ok(other.map(|_| None)),
        };
        // Each input with the hash is used up, and those from the newest whole body on make the result.
        let (mut found, mut pieces) = (&[][..], 0);
        for input in &mut self.active {
            let Some((_, range)) = input.head.take_if(|(head, _)| *head == hash) else { continue };
            let Reader::Scanning(scan) = &input.reader else { unreachable!("it had a record") };
            let body = &scan.contents()[range];
            self.work += RECORD_WORK + body.len();
            if pieces == 0 || !needs_older(body) {
                (found, pieces) = (body, 1);
                continue;
            }
            if pieces == 1 {
                found.clone_into(&mut self.joined);
            }
            self.joined.extend_from_slice(body);
            pieces += 1;
        }
        Ok(Poll::Ready(Some((hash, if pieces > 1 { &self.joined } else { found }))))
    }

    fn poll_least(&mut self) -> Result<Poll<Option<KeyHash>>> {
        loop {
            let (mut least, mut is_pending, mut any_ended) = (None::<KeyHash>, false, false);
            for input in &mut self.active {
                // Every input is polled, so that their reads are under way together.
                is_pending |= input.head.is_none() && input.poll_head()?.is_pending();
                match input.head {
                    Some((hash, _)) => least = Some(least.map_or(hash, |least| least.min(hash))),
                    None => any_ended = true,
                }
            }
            if is_pending {
                return Ok(Poll::Pending);
            }
            if any_ended {
                self.active.retain(|input| input.head.is_some());
            }
            match self.waiting.last().map(|(_, layer)| layer.live.start) {
                Some(group) if least.is_none_or(|hash| group <= hash.group()) => {
                    self.activate(group)
                }
                _ => return Ok(Poll::Ready(least)),
            }
        }
    }

    fn activate(&mut self, group: usize) {
        while let Some((age, layer)) = self.waiting.pop_if(|(_, layer)| layer.live.start == group) {
            let reader = Reader::Seeking(Seek::new(&layer.file, group));
            self.active.push(Input { age, layer, reader, next: 0, head: None });
        }
        self.active.sort_by_key(|input| input.age);
    }
}

impl Input {
    /// Finds the next record of a live group. The head stays `None` if there is none.
    #[inline]
    fn poll_head(&mut self) -> Result<Poll<()>> {
        let LiveLayer { file, live } = &self.layer;
        loop {
            match &mut self.reader {
                Reader::Scanning(scan) if self.next < scan.contents().len() => {
                    let mut rest = &scan.contents()[self.next..];
                    let (hash, body) = take_record(&mut rest)?;
                    self.next = scan.contents().len() - rest.len();
                    if live.contains(hash.group()) {
                        self.head = Some((hash, self.next - body.len()..self.next));
                        return Ok(Poll::Ready(()));
                    } else if hash.group() >= live.end {
                        self.reader = Reader::Ended;
                    }
                }
                Reader::Scanning(scan) => match scan.poll_next()? {
                    Poll::Ready(Some(PageKind::Records)) => self.next = 0,
                    Poll::Ready(Some(_)) => self.next = usize::MAX,
                    Poll::Ready(None) => self.reader = Reader::Ended,
                    Poll::Pending => return Ok(Poll::Pending),
                },
                Reader::Seeking(seek) => {
                    let Poll::Ready(offset) = seek.poll(file)? else { return Ok(Poll::Pending) };
                    let range = offset..file.layout.branches_offset;
                    self.reader = Reader::Scanning(PageScan::new(file.clone(), range, true));
                }
                Reader::Ended => return Ok(Poll::Ready(())),
            }
        }
    }
}
