package resurge;

/** Makes one split's records. */
final class Cursor {
    final Split split;
    /** The next record's place in the whole stream, of which every lap holds as many. */
    long number;

    private final Workload workload;
    private final long seed;
    /** Flink serializes a record before {@code collect} returns, so one array serves for all. */
    private final byte[] record;
    /** Null if the records are generated. */
    private final Tape.Player player;
    private final long rows;

    Cursor(Split split, Workload workload) {
        this.split = split;
        this.workload = workload;
        seed = workload.kind() == Workload.Kind.RESTORE ? workload.liveSeed() : workload.seed();
        record = new byte[workload.recordSize()];
        Tape tape = workload.tapes().isEmpty() ? null : workload.tapes().get(split.index);
        player = tape == null ? null : tape.new Player();
        rows = tape == null ? 0 : tape.rows();
        renumber();
    }

    byte[] next() {
        byte[] next = player == null ? generate() : player.next(split, seed);
        renumber();
        return next;
    }

    private byte[] generate() {
        int firstKey = split.heartbeat ? workload.keys() : 0;
        int keys = split.heartbeat ? workload.heartbeatKeys() : workload.keys();
        Records.write(record, seed, firstKey + split.index + split.offset, split.lap);
        split.advance(workload.splits(), keys - split.index);
        return record;
    }

    /** A tape's rows are spread evenly over the lap. */
    private void renumber() {
        long lap = workload.lapRecords();
        long within = player == null ? split.index + split.offset : (split.emitted - split.lap * rows) * lap / rows;
        number = split.lap * lap + within;
    }
}
