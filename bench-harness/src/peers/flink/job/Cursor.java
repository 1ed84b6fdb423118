package resurge;

/** Makes one split's records. */
final class Cursor {
    final Split split;
    /** The next record's place in the whole stream, counted over all splits. */
    long number;

    private final JobSpec spec;
    private final long seed;
    /** Flink serializes a record before {@code collect} returns, so one array serves for all. */
    private final byte[] record;
    /** Null if the records are generated. */
    private final ReplayFile.Reader reader;
    private final long rows;
    /** Null if the keys come in turn. Once they are drawn, each repeat of the schedule counts as a pass. */
    private final Schedule schedule;
    private final Schedule.Entry[] entries;

    Cursor(Split split, JobSpec spec) {
        this.split = split;
        this.spec = spec;
        seed = spec.kind() == JobSpec.Kind.RESTORE ? spec.liveSeed() : spec.seed();
        record = new byte[spec.recordSize()];
        ReplayFile file = spec.replayFiles().isEmpty() ? null : spec.replayFiles().get(split.index);
        reader = file == null ? null : file.new Reader();
        rows = file == null ? 0 : file.rows();
        schedule = spec.draws() == null || split.heartbeat ? null : new Schedule(spec);
        entries = schedule == null ? null : schedule.entriesOf(split.index);
        renumber();
    }

    byte[] next() {
        byte[] next = reader == null ? generate() : reader.next(split, seed);
        renumber();
        return next;
    }

    private boolean isDrawing() {
        return schedule != null && split.pass >= spec.draws().afterPasses();
    }

    private byte[] generate() {
        if (isDrawing()) {
            schedule.write(record, seed, split.pass - spec.draws().afterPasses(), entries[split.offset]);
            split.advance(1, entries.length);
            return record;
        }
        int firstKey = split.heartbeat ? spec.keys() : 0;
        int keys = split.heartbeat ? spec.heartbeatKeys() : spec.keys();
        Records.write(record, seed, firstKey + split.index + split.offset, split.pass);
        split.advance(spec.splits(), keys - split.index);
        return record;
    }

    /** A replay file's rows are spread evenly over the pass. */
    private void renumber() {
        if (isDrawing()) {
            number = schedule.numberAt(split.pass - spec.draws().afterPasses(), entries[split.offset].place());
            return;
        }
        long pass = spec.passRecords();
        long within = reader == null ? split.index + split.offset : (split.emitted - split.pass * rows) * pass / rows;
        number = split.pass * pass + within;
    }
}
