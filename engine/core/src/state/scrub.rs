//! Verifies restored layers at a slow, steady pace.
//!
//! A page may otherwise not be read for days, and by then no checkpoint from before it is left.

use std::rc::{Rc, Weak};
use std::task::Poll;
use std::time::Duration;

use super::item::take_record;
use super::layer::{LayerFile, Layers, PageScan, Seek};
use crate::error::Result;
use crate::ids::GroupRange;
use crate::store::page::PageKind;

/// Sixteen pages of 4 KiB in this time make 32 MiB a second, which is about 1% of a core.
const PAUSE: Duration = Duration::from_millis(2);
const PAGES_PER_STEP: usize = 16;

pub(super) struct Scrub {
    /// A layer that compaction has replaced has been read already.
    waiting: Vec<(Weak<LayerFile>, GroupRange)>,
    current: Option<Current>,
    step_bytes: usize,
    due: Duration,
}

struct Current {
    file: Rc<LayerFile>,
    live: GroupRange,
    part: Part,
}

enum Part {
    Seeking(Seek),
    /// The live groups' records and leaves. The flag is set once their last record has passed.
    Records(PageScan, bool),
    BranchesAndTimers(PageScan),
}

impl Scrub {
    pub(super) fn new(layers: &Layers, page_bytes: usize) -> Self {
        let waiting = layers.iter().map(|layer| (Rc::downgrade(&layer.file), layer.live)).collect();
        Self {
            waiting,
            current: None,
            step_bytes: PAGES_PER_STEP * page_bytes,
            due: Duration::ZERO,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.waiting.is_empty() && self.current.is_none()
    }

    /// Gives the time of its next step, unless it has ended or waits for a read.
    pub(super) fn poll(&mut self, now: Duration, moved: &mut bool) -> Result<Option<Duration>> {
        if self.has_ended() {
            return Ok(None);
        }
        if now < self.due {
            return Ok(Some(self.due));
        }
        let mut bytes = 0;
        while bytes < self.step_bytes {
            let Some(current) = &mut self.current else {
                let Some((file, live)) = self.waiting.pop() else { break };
                self.current = file.upgrade().map(|file| Current {
                    part: Part::Seeking(Seek::new(&file, live.start)),
                    file,
                    live,
                });
                continue;
            };
            match current.poll_page()? {
                Poll::Ready(Some(page_bytes)) => bytes += page_bytes,
                Poll::Ready(None) => self.current = None,
                Poll::Pending if bytes == 0 => return Ok(None),
                Poll::Pending => break,
            }
        }
        *moved |= self.has_ended();
        self.due = now + PAUSE.mul_f64(bytes as f64 / self.step_bytes as f64);
        Ok(Some(self.due))
    }
}

impl Current {
    /// Verifies a page and gives its size, or `None` after the last.
    fn poll_page(&mut self) -> Result<Poll<Option<usize>>> {
        let (file, layout) = (&self.file, &self.file.layout);
        let (bytes, has_records_left) = match &mut self.part {
            Part::Seeking(seek) => {
                let Poll::Ready(offset) = seek.poll(file)? else { return Ok(Poll::Pending) };
                let scan = PageScan::new(file.clone(), offset..layout.branches_offset, true);
                self.part = Part::Records(scan, false);
                (0, true)
            }
            Part::Records(scan, is_past) => {
                let Poll::Ready(kind) = scan.poll_next()? else { return Ok(Poll::Pending) };
                if kind == Some(PageKind::Records) {
                    *is_past = take_record(&mut scan.contents())?.0.group() >= self.live.end;
                }
                (
                    scan.contents().len(),
                    kind.is_some_and(|kind| kind != PageKind::Leaf || !*is_past),
                )
            }
            Part::BranchesAndTimers(scan) => {
                let next = scan.poll_next()?;
                return Ok(next.map(|kind| kind.map(|_| scan.contents().len())));
            }
        };
        if !has_records_left {
            let rest = layout.branches_offset..layout.bytes;
            self.part = Part::BranchesAndTimers(PageScan::new(file.clone(), rest, true));
        }
        Ok(Poll::Ready(Some(bytes)))
    }
}
