//! Brings single buckets from the layers into the table, many at a time.

use std::task::Poll;

use super::item::{needs_older, take_record};
use super::layer::{FilterKey, Layers, Page, PageRead};
use super::table::ErasedTable;
use crate::error::Result;
use crate::ids::KeyHash;
use crate::metrics::Rare;
use crate::record::frame::malformed;
use crate::store::page::PageKind;

#[derive(Default)]
pub(super) struct Lookups {
    pending: Vec<Lookup>,
    /// How many have ended since the last upkeep, and the stored size of what they found.
    pub ended: usize,
    pub found_bytes: usize,
}

/// The bucket is not resident, so nothing can change it and any list of layers has its latest value.
struct Lookup {
    hash: KeyHash,
    layers: Layers,
    /// How many layers are left to look in, from the newest of them down.
    left: usize,
    read: Option<PageRead>,
    /// Patches from newer layers, oldest first.
    patches: Vec<u8>,
}

impl Lookups {
    pub(super) fn len(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn has(&self, hash: KeyHash) -> bool {
        self.pending.iter().any(|lookup| lookup.hash == hash)
    }

    pub(super) fn clear(&mut self) {
        self.pending.clear();
    }

    /// Says whether it has ended at once: if the filters rule the hash out, or the page cache has its page.
    pub(super) fn start(
        &mut self,
        hash: KeyHash,
        layers: &Layers,
        table: &mut dyn ErasedTable,
    ) -> Result<bool> {
        let (left, layers) = (layers.len(), layers.clone());
        let mut lookup = Lookup { hash, layers, left, read: None, patches: Vec::new() };
        let Poll::Ready(bytes) = lookup.poll(table)? else {
            self.pending.push(lookup);
            return Ok(false);
        };
        (self.ended, self.found_bytes) = (self.ended + 1, self.found_bytes + bytes);
        Ok(true)
    }

    /// Says whether any has ended.
    pub(super) fn poll(&mut self, table: &mut dyn ErasedTable) -> Result<bool> {
        let before = self.pending.len();
        for index in (0..before).rev() {
            if let Poll::Ready(bytes) = self.pending[index].poll(table)? {
                (self.ended, self.found_bytes) = (self.ended + 1, self.found_bytes + bytes);
                self.pending.swap_remove(index);
            }
        }
        Ok(self.pending.len() < before)
    }
}

impl Lookup {
    /// Gives the size of the body that it has loaded.
    fn poll(&mut self, table: &mut dyn ErasedTable) -> Result<Poll<usize>> {
        while self.left > 0 {
            if self.read.is_none() && self.start_read()?.is_pending() {
                return Ok(Poll::Pending);
            }
            let Some(read) = &mut self.read else { break };
            let file = &self.layers[self.left - 1].file;
            let Poll::Ready(page) = read.poll(file)? else { return Ok(Poll::Pending) };
            (self.read, self.left) = (None, self.left - 1);
            let body = find(&page, self.hash)?;
            if let Some(body) = body.filter(|body| !needs_older(body) && self.patches.is_empty()) {
                let bytes = body.len();
                table.load(self.hash, body)?;
                file.recycle(page);
                return Ok(Poll::Ready(bytes));
            }
            if let Some(body) = body {
                Rare::PatchRead.reached();
                self.patches.splice(..0, body.iter().copied());
                self.left = if needs_older(body) { self.left } else { 0 };
            }
            file.recycle(page);
        }
        table.load(self.hash, &self.patches).map(|()| Poll::Ready(self.patches.len()))
    }

    /// Passes over the layers that lack the hash, and starts to read from the next, if there is one.
    fn start_read(&mut self) -> Result<Poll<()>> {
        let (key, mut is_waiting) = (FilterKey::new(self.hash), false);
        for (index, layer) in self.layers[..self.left].iter().enumerate().rev() {
            if !layer.live.contains(self.hash.group()) {
                continue;
            }
            match layer.file.locate(self.hash, key)? {
                Poll::Ready(None) => {}
                Poll::Ready(Some(_)) if is_waiting => break,
                Poll::Ready(Some(page)) => {
                    (self.read, self.left) = (Some(layer.file.read_records(page)), index + 1);
                    break;
                }
                // The older layers are still asked, so that their index pages are read side by side.
                Poll::Pending => is_waiting = true,
            }
        }
        Ok(if is_waiting { Poll::Pending } else { Poll::Ready(()) })
    }
}

fn find(page: &Page, wanted: KeyHash) -> Result<Option<&[u8]>> {
    if page.kind != PageKind::Records {
        return Err(malformed());
    }
    let mut records = page.contents();
    while !records.is_empty() {
        let (hash, body) = take_record(&mut records)?;
        if hash >= wanted {
            return Ok((hash == wanted).then_some(body));
        }
    }
    Ok(None)
}
