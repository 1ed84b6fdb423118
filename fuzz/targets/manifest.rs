//! A manifest's payload, past its checksum, and what `inspect` and a restore work out from it.
#![no_main]

use resurge::internals::{CheckpointId, GroupRange, Manifest, Share};

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    // A small checkpoint number is the payload's first byte.
    let id = CheckpointId(payload.first().copied().unwrap_or_default().into());
    let Some(manifest) = Manifest::decode(id, payload) else { return };
    assert!(manifest.files().len() <= manifest.extents().count() + manifest.layers().count());
    assert_eq!(manifest.info().id, id.0);
    for stage in &manifest.stages {
        let shares = [0, 1, 2].map(|task| Share::of(stage, GroupRange::of_task(task, 3)));
        let dealt = shares.iter().flat_map(|share| &share.in_flight).map(|extent| extent.live);
        assert_dealt_once(dealt, stage.in_flight.iter().map(|extent| extent.live));
        let dealt = shares.iter().flat_map(|share| &share.layers).map(|layer| layer.live);
        assert_dealt_once(dealt, stage.layers.iter().map(|layer| layer.live));
    }
});

fn assert_dealt_once(
    dealt: impl Iterator<Item = GroupRange>,
    stored: impl Iterator<Item = GroupRange>,
) {
    let dealt: usize = dealt.map(|groups| groups.count()).sum();
    let stored: usize = stored.map(|groups| groups.count()).sum();
    assert_eq!(dealt, stored, "a key group is lost or dealt twice");
}
