//! Layers as a core reads and writes them. `store::Layer` is how a manifest refers to one.

mod file;
mod files;
mod index;
mod merge;
mod scan;
mod writer;

use std::collections::BTreeMap;
use std::rc::Rc;

pub(super) use self::file::{LayerFile, Page, PageRead};
pub(crate) use self::files::LayerFiles;
pub(super) use self::index::FilterKey;
#[cfg(feature = "internals")]
pub(super) use self::index::Node;
pub(super) use self::merge::Merge;
pub(super) use self::scan::{PageScan, Seek};
pub(super) use self::writer::LayerWriter;
use crate::ids::GroupRange;
use crate::store::Layer;

/// A layer, and the key groups in it that still count.
#[derive(Clone)]
pub(super) struct LiveLayer {
    pub file: Rc<LayerFile>,
    pub live: GroupRange,
}

impl LiveLayer {
    pub(super) fn live_bytes(&self) -> u64 {
        self.file.layout.share(self.file.layout.bytes, self.live)
    }
}

/// Oldest first. A change makes a new list, so a reader's own keeps its files alive (I16).
pub(super) type Layers = Rc<[LiveLayer]>;

/// Opens nothing yet. Parts of one layer share its index.
pub(super) fn restore(files: &Rc<LayerFiles>, stored: &[Layer]) -> Layers {
    let mut shared = BTreeMap::new();
    let restore = |layer: &Layer| {
        let file = shared.entry((layer.file, layer.offset));
        let file = file.or_insert_with(|| LayerFile::restored(files, layer)).clone();
        LiveLayer { file, live: layer.live }
    };
    stored.iter().map(restore).collect()
}

/// The parts of `layers` that lie in `groups`.
pub(super) fn within(layers: &[LiveLayer], groups: GroupRange) -> Vec<LiveLayer> {
    let narrow =
        |layer: &LiveLayer| Some(LiveLayer { live: layer.live.overlap(groups)?, ..layer.clone() });
    layers.iter().filter_map(narrow).collect()
}
