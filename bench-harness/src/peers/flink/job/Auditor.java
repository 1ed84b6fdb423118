package resurge;

import java.io.IOException;
import java.util.SplittableRandom;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.flink.api.common.accumulators.ListAccumulator;
import org.apache.flink.api.common.operators.MailboxExecutor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeutils.base.array.BytePrimitiveArraySerializer;
import org.apache.flink.api.common.typeutils.base.array.LongPrimitiveArraySerializer;
import org.apache.flink.runtime.state.StateInitializationContext;
import org.apache.flink.runtime.state.StateSnapshotContext;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.runtime.state.heap.HeapKeyedStateBackend;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import resurge.Board.Column;

/** The keyed consumer: audits every record in checkpointed state, and notes when things happen. */
final class Auditor extends AbstractStreamOperator<Void>
        implements OneInputStreamOperator<byte[], Void>, BoundedOneInput {
    static final String BOARDS = "boards";
    static final String WAITS = "waits";

    private static final long serialVersionUID = 1;
    private static final ValueStateDescriptor<long[]> AUDITS =
            new ValueStateDescriptor<>("audit", LongPrimitiveArraySerializer.INSTANCE);
    private static final ValueStateDescriptor<byte[]> PADDINGS =
            new ValueStateDescriptor<>("padding", BytePrimitiveArraySerializer.INSTANCE);
    /** Reading the clock for every record would slow Flink by some percent. */
    private static final int RESTORED_PER_CLOCK_READING = 64;
    private static final long MILLISECOND = 1_000_000;

    private final Workload workload;
    private transient Conductor conductor;
    private transient Board.Row row;
    private transient ValueState<long[]> audits;
    private transient ValueState<byte[]> paddings;
    private transient boolean onHeap;
    private transient Waits waits;
    private transient ScheduledExecutorService postman;
    private transient long nextRecordAt;
    private transient long lastRecordAt;
    private transient long seed;

    Auditor(Workload workload) {
        this.workload = workload;
    }

    @Override
    public void initializeState(StateInitializationContext context) {
        conductor = Conductor.join(workload);
        conductor.connect(getRuntimeContext().getGlobalAggregateManager());
        row = conductor.board.consumer(getRuntimeContext().getTaskInfo().getIndexOfThisSubtask());
        row.stamp(Column.STATE_RESTORED_AT);
    }

    @Override
    public void open() throws Exception {
        audits = getPartitionedState(AUDITS);
        if (workload.paddingBytes() > 0) {
            paddings = getPartitionedState(PADDINGS);
        }
        seed = workload.seed();
        onHeap = getKeyedStateBackend() instanceof HeapKeyedStateBackend;
        if (workload.kind() == Workload.Kind.LATENCY || workload.kind() == Workload.Kind.MAILBOX) {
            waits = new Waits();
        }
        if (workload.kind() == Workload.Kind.MAILBOX) {
            postman = Executors.newSingleThreadScheduledExecutor();
            postman.scheduleWithFixedDelay(this::postLetter, 1, 1, TimeUnit.MILLISECONDS);
        }
        row.stamp(Column.READY_AT);
        row.stamp(Column.OPENED_AT);
    }

    private void postLetter() {
        if (row.get(Column.PROCESSED) > 0 && !conductor.stopped) {
            MailboxExecutor mailbox = getContainingTask().getEnvironment().getMainMailboxExecutor();
            long postedAt = Clock.now();
            mailbox.execute(() -> waits.record(Clock.now() - postedAt), "timed letter");
        }
    }

    @Override
    public void processElement(StreamRecord<byte[]> element) throws Exception {
        byte[] record = element.getValue();
        long sequence = Records.sequence(record);
        long[] before = audits.value();
        long[] after = before == null ? KeyAudit.empty() : before;
        after = isIntact(record) ? KeyAudit.observe(after, sequence) : KeyAudit.observeCorrupted(after);
        // The heap back end hands out its own array, so a change in place needs no second look-up.
        if (after != before || !onHeap) {
            audits.update(after);
        }
        if (before == null && paddings != null) {
            byte[] noise = new byte[workload.paddingBytes()];
            new SplittableRandom(Records.key(record)).nextBytes(noise);
            paddings.update(noise);
        }
        if (row.add(Column.PROCESSED, 1) == 1) {
            row.stamp(Column.FIRST_RECORD_AT);
        }
        switch (workload.kind()) {
            case FILL -> holdBack();
            case RESTORE -> followRestore(record);
            case LATENCY -> timeFromDue(sequence * workload.keys() + Records.key(record));
            case SERIES -> timeGap(Records.key(record));
            default -> {}
        }
        if (conductor.throttled) {
            keepPace();
        }
    }

    /** Tries the last record's seed first, so only a change of generation costs a second check. */
    private boolean isIntact(byte[] record) {
        if (Records.isIntact(record, seed)) {
            return true;
        }
        long other = seed == workload.seed() ? workload.liveSeed() : workload.seed();
        if (workload.kind() != Workload.Kind.RESTORE || !Records.isIntact(record, other)) {
            return false;
        }
        seed = other;
        return true;
    }

    /** A blocked task cannot take a checkpoint, so once the backlog stands it crawls instead. */
    private void holdBack() throws InterruptedException {
        if (conductor.limit > workload.lapRecords()) {
            do {
                Thread.sleep(100);
            } while (conductor.held);
        }
    }

    private void followRestore(byte[] record) {
        if (seed == workload.seed()) {
            row.add(Column.RESTORED_BYTES, record.length);
            long restored = row.add(Column.RESTORED, 1);
            if (restored <= RESTORED_PER_CLOCK_READING || restored % RESTORED_PER_CLOCK_READING == 0) {
                row.stamp(Column.LAST_RESTORED_AT);
            }
        }
    }

    private void keepPace() {
        long now = Clock.now();
        long share = (long) (1e9 * workload.parallelism() / workload.throttle());
        nextRecordAt = Math.max(nextRecordAt, now - 10 * MILLISECOND) + share;
        if (nextRecordAt - now > MILLISECOND) {
            LockSupport.parkNanos(nextRecordAt - now);
        }
    }

    private void timeGap(int key) {
        long now = Clock.now();
        if (lastRecordAt != 0 && now - lastRecordAt > row.get(Column.LONGEST_GAP)) {
            row.set(Column.LONGEST_GAP, now - lastRecordAt);
        }
        lastRecordAt = now;
        if (key < workload.keys()) {
            row.add(Column.STREAMED, 1);
        }
    }

    private void timeFromDue(long number) {
        // A record from another JVM can arrive before this one has heard of the start.
        while (conductor.startAt == 0 && !conductor.stopped) {
            LockSupport.parkNanos(MILLISECOND);
        }
        waits.record(Clock.now() - conductor.startAt - workload.dueAfter(number));
    }

    @Override
    public void snapshotState(StateSnapshotContext context) {
        row.set(Column.PROCESSED_AT_SNAPSHOT, row.get(Column.PROCESSED));
    }

    @Override
    public void notifyCheckpointComplete(long checkpoint) throws Exception {
        super.notifyCheckpointComplete(checkpoint);
        if (row.add(Column.CHECKPOINTS, 1) == 1) {
            row.set(Column.FIRST_CHECKPOINT_ID, checkpoint);
            row.stamp(Column.FIRST_CHECKPOINT_AT);
        }
    }

    @Override
    public void endInput() throws Exception {
        row.stamp(Column.ENDED_AT);
        getKeyedStateBackend().applyToAllKeys(
                VoidNamespace.INSTANCE,
                VoidNamespaceSerializer.INSTANCE,
                AUDITS,
                (key, audit) -> tally(audit.value()));
        conductor.exchange();
        ListAccumulator<long[][]> boards = new ListAccumulator<>();
        boards.add(conductor.board.copy());
        getRuntimeContext().addAccumulator(BOARDS, boards);
        ListAccumulator<long[]> buckets = new ListAccumulator<>();
        if (waits != null) {
            waits.buckets().forEach(buckets::add);
        }
        getRuntimeContext().addAccumulator(WAITS, buckets);
    }

    private void tally(long[] audit) throws IOException {
        if (paddings != null && (paddings.value() == null || paddings.value().length != workload.paddingBytes())) {
            row.add(Column.CORRUPTED, 1);
        }
        long missing = KeyAudit.missing(audit);
        row.add(Column.DISTINCT, audit[KeyAudit.NEXT] - missing);
        row.add(Column.MISSING, missing);
        row.add(Column.DUPLICATED, KeyAudit.counter(audit, KeyAudit.DUPLICATED));
        row.add(Column.REORDERED, KeyAudit.counter(audit, KeyAudit.REORDERED));
        row.add(Column.CORRUPTED, KeyAudit.counter(audit, KeyAudit.CORRUPTED));
    }

    @Override
    public void close() throws Exception {
        if (postman != null) {
            postman.shutdownNow();
        }
        if (conductor != null) {
            conductor.leave();
        }
        super.close();
    }
}
