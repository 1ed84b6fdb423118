//! States that are easy to get wrong and hard to reach. The simulator counts its visits to each.
//!
//! Their names are keys in the JSON of `resurge simulate`, so a released one must stay.

macro_rules! rare_states {
    ($($name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(
            not(any(test, feature = "simulator")),
            expect(dead_code, reason = "only the simulator itself reaches some")
        )]
        pub enum Rare { $($name,)* }

        #[cfg(any(test, feature = "simulator"))]
        impl Rare {
            pub const ALL: [Rare; [$(Rare::$name),*].len()] = [$(Rare::$name),*];
        }
    };
}

rare_states! {
    Spilled,
    WaitedForSpill,
    SpillSaved,
    SpillSpaceReturned,
    RingFull,
    GatheredInFile,
    HalfGatheredRecordSaved,
    LateSegmentSaved,
    BarrierSuperseded,
    StaleBarrier,
    InputBlockedForAlignment,
    LiveDataHidden,
    EndOfInputStashed,
    FilterPaused,
    QueueSorted,
    SortBeganInMidRecord,
    SortEndedInMidRecord,
    LentSegmentsReturned,
    CheckpointDuringRecovery,
    CheckpointWhileLoadingState,
    ReferredFromMidBlock,
    BacklogCopied,
    CopyGaveWayToStop,
    RunNarrowedAgain,
    ValuePreserved,
    DeletionSaved,
    UnconfirmedSnapshotUndone,
    StateCompacted,
    CompletionLearntFromBarrier,
    CheckpointTimedOut,
    DeleteFailed,
    UploadedInParts,
    PausedRunSuperseded,
    CheckpointAmongTimers,
    ConsumedBetweenBarriers,
    AbortRepeated,
    BarrierPassedWithoutCredit,
    Evicted,
    IndexEvicted,
    FlushedForRoom,
    FlushQueued,
    MissDuringCheckpoint,
    CrashDuringCompaction,
    WarmingStopped,
    WarmedAgain,
    HashShared,
    PatchRead,
    TimersRead,
    TimersShed,
    FiredTimersSkipped,
    TimerOfStoredKey,
    StoredKeyDrained,
    SavepointLinked,
    SinkHeldForCommit,
    FullSinkHeld,
    CommitRetried,
    CommitTimedOut,
    EndedDuringCommit,
    CopyOutlivedItsCheckpoint,
    EndWaitedForCopy,
    CheckpointPutOffByPause,
    StateConverted,
    PatchConverted,
    OldStateRewritten,
    RecordConverted,
    OldRecordsSaved,
    BacklogChangedVersion,
    RecordSetAside,
    PaneOutlivedWatermark,
    CombinerEmptied,
    ExpiredInMemory,
    ExpiredInLayer,
    WallTimerFired,
    WallTimerAwaitedBacklog,
    CallRetried,
    CallTimedOut,
    CallForLargeRecord,
    SideUpdateHeld,
    SideInputAwaited,
}

#[cfg(any(test, feature = "simulator"))]
thread_local! {
    static VISITS: std::cell::RefCell<[u64; Rare::ALL.len()]> =
        const { std::cell::RefCell::new([0; Rare::ALL.len()]) };
}

impl Rare {
    #[inline]
    pub fn reached(self) {
        #[cfg(any(test, feature = "simulator"))]
        VISITS.with_borrow_mut(|visits| visits[self as usize] += 1);
    }

    #[inline]
    pub fn reached_if(self, condition: bool) {
        if condition {
            self.reached();
        }
    }

    /// How often this thread has reached the state.
    #[cfg(any(test, feature = "simulator"))]
    pub fn visits(self) -> u64 {
        VISITS.with_borrow(|visits| visits[self as usize])
    }
}
