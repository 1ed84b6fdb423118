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

    Cursor(Split split, JobSpec spec) {
        this.split = split;
        this.spec = spec;
        seed = spec.kind() == JobSpec.Kind.RESTORE ? spec.liveSeed() : spec.seed();
        record = new byte[spec.recordSize()];
        ReplayFile file = spec.replayFiles().isEmpty() ? null : spec.replayFiles().get(split.index);
        reader = file == null ? null : file.new Reader();
        rows = file == null ? 0 : file.rows();
        renumber();
    }

    byte[] next() {
        byte[] next = reader == null ? generate() : reader.next(split, seed);
        renumber();
        return next;
    }

    private byte[] generate() {
        int firstKey = split.heartbeat ? spec.keys() : 0;
        int keys = split.heartbeat ? spec.heartbeatKeys() : spec.keys();
        Records.write(record, seed, firstKey + split.index + split.offset, split.pass);
        split.advance(spec.splits(), keys - split.index);
        return record;
    }

    /** A replay file's rows are spread evenly over the pass. */
    private void renumber() {
        long pass = spec.passRecords();
        long within = reader == null ? split.index + split.offset : (split.emitted - split.pass * rows) * pass / rows;
        number = split.pass * pass + within;
    }
}
