//! A manifest's payload, past its checksum, and what `inspect` and a restore work out from it.
#![no_main]

use resurge::internals::{CheckpointId, GroupRange, Manifest, Share};

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    // A small checkpoint number is the payload's first byte.
    let id = CheckpointId(payload.first().copied().unwrap_or_default().into());
    let Some(manifest) = Manifest::decode(id, payload) else { return };
    assert!(manifest.files().len() <= manifest.extents().count());
    assert_eq!(manifest.info().id, id.0);
    for stage in &manifest.stages {
        let shares = (0..3).map(|task| Share::of(stage, GroupRange::of_task(task, 3)));
        let dealt = shares.flat_map(|share| share.in_flight).map(|extent| extent.live.count());
        let stored = stage.in_flight.iter().map(|extent| extent.live.count());
        assert_eq!(
            dealt.sum::<usize>(),
            stored.sum::<usize>(),
            "a key group is lost or dealt twice"
        );
    }
});
