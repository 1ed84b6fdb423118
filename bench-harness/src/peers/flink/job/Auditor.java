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
import resurge.TaskStats.Column;

/** The keyed consumer: audits every record in checkpointed state, and notes when things happen. */
final class Auditor extends AbstractStreamOperator<Void>
        implements OneInputStreamOperator<byte[], Void>, BoundedOneInput {
    static final String TASK_STATS = "task stats";
    static final String LATENCIES = "latencies";

    private static final long serialVersionUID = 1;
    private static final ValueStateDescriptor<long[]> AUDITS =
            new ValueStateDescriptor<>("audit", LongPrimitiveArraySerializer.INSTANCE);
    private static final ValueStateDescriptor<byte[]> PADDINGS =
            new ValueStateDescriptor<>("padding", BytePrimitiveArraySerializer.INSTANCE);
    /** Reading the clock for every record would slow Flink by some percent. */
    private static final int RESTORED_PER_CLOCK_READING = 64;
    private static final long MILLISECOND = 1_000_000;

    private final JobSpec spec;
    private transient JobController controller;
    private transient TaskStats.Row row;
    private transient ValueState<long[]> audits;
    private transient ValueState<byte[]> paddings;
    private transient boolean onHeap;
    private transient LatencyHistogram latencies;
    private transient ScheduledExecutorService pingTimer;
    private transient long nextRecordAt;
    private transient long lastRecordAt;
    private transient long seed;

    Auditor(JobSpec spec) {
        this.spec = spec;
    }

    @Override
    public void initializeState(StateInitializationContext context) {
        controller = JobController.join(spec);
        controller.connect(getRuntimeContext().getGlobalAggregateManager());
        row = controller.taskStats.consumer(getRuntimeContext().getTaskInfo().getIndexOfThisSubtask());
        row.setToNow(Column.STATE_RESTORED_AT);
    }

    @Override
    public void open() throws Exception {
        audits = getPartitionedState(AUDITS);
        if (spec.paddingBytes() > 0) {
            paddings = getPartitionedState(PADDINGS);
        }
        seed = spec.seed();
        onHeap = getKeyedStateBackend() instanceof HeapKeyedStateBackend;
        if (spec.kind() == JobSpec.Kind.LATENCY || spec.kind() == JobSpec.Kind.MAILBOX) {
            latencies = new LatencyHistogram();
        }
        if (spec.kind() == JobSpec.Kind.MAILBOX) {
            pingTimer = Executors.newSingleThreadScheduledExecutor();
            pingTimer.scheduleWithFixedDelay(this::sendPing, 1, 1, TimeUnit.MILLISECONDS);
        }
        row.setToNow(Column.READY_AT);
        row.setToNow(Column.OPENED_AT);
    }

    private void sendPing() {
        if (row.get(Column.PROCESSED) > 0 && !controller.stopped) {
            MailboxExecutor mailbox = getContainingTask().getEnvironment().getMainMailboxExecutor();
            long sentAt = Clock.now();
            mailbox.execute(() -> latencies.record(Clock.now() - sentAt), "ping");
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
            byte[] noise = new byte[spec.paddingBytes()];
            new SplittableRandom(Records.key(record)).nextBytes(noise);
            paddings.update(noise);
        }
        if (row.add(Column.PROCESSED, 1) == 1) {
            row.setToNow(Column.FIRST_RECORD_AT);
        }
        switch (spec.kind()) {
            case FILL -> waitWhileHeld();
            case RESTORE -> followRestore(record);
            case LATENCY -> timeFromDue(sequence * spec.keys() + Records.key(record));
            case SERIES -> timeGap(Records.key(record));
            default -> {}
        }
        if (controller.throttled) {
            throttle();
        }
    }

    /** Tries the last record's seed first, so only a switch between backlog and live records checks twice. */
    private boolean isIntact(byte[] record) {
        if (Records.isIntact(record, seed)) {
            return true;
        }
        long other = seed == spec.seed() ? spec.liveSeed() : spec.seed();
        if (spec.kind() != JobSpec.Kind.RESTORE || !Records.isIntact(record, other)) {
            return false;
        }
        seed = other;
        return true;
    }

    /** A blocked task cannot take a checkpoint, so once the backlog is built, this only slows the task. */
    private void waitWhileHeld() throws InterruptedException {
        if (controller.limit > spec.passRecords()) {
            do {
                Thread.sleep(100);
            } while (controller.held);
        }
    }

    private void followRestore(byte[] record) {
        if (seed == spec.seed()) {
            row.add(Column.RESTORED_BYTES, record.length);
            long restored = row.add(Column.RESTORED, 1);
            if (restored <= RESTORED_PER_CLOCK_READING || restored % RESTORED_PER_CLOCK_READING == 0) {
                row.setToNow(Column.LAST_RESTORED_AT);
            }
        }
    }

    private void throttle() {
        long now = Clock.now();
        long share = (long) (1e9 * spec.parallelism() / spec.throttle());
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
        if (key < spec.keys()) {
            row.add(Column.STREAM_PROCESSED, 1);
        }
    }

    private void timeFromDue(long number) {
        // A record from another JVM can arrive before this one has heard of the start.
        while (controller.startAt == 0 && !controller.stopped) {
            LockSupport.parkNanos(MILLISECOND);
        }
        latencies.record(Clock.now() - controller.startAt - spec.dueAfter(number));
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
            row.setToNow(Column.FIRST_CHECKPOINT_AT);
        }
    }

    @Override
    public void endInput() throws Exception {
        row.setToNow(Column.ENDED_AT);
        getKeyedStateBackend().applyToAllKeys(
                VoidNamespace.INSTANCE,
                VoidNamespaceSerializer.INSTANCE,
                AUDITS,
                (key, audit) -> addToTotals(audit.value()));
        controller.exchange();
        ListAccumulator<long[][]> copies = new ListAccumulator<>();
        copies.add(controller.taskStats.copy());
        getRuntimeContext().addAccumulator(TASK_STATS, copies);
        ListAccumulator<long[]> buckets = new ListAccumulator<>();
        if (latencies != null) {
            latencies.buckets().forEach(buckets::add);
        }
        getRuntimeContext().addAccumulator(LATENCIES, buckets);
    }

    private void addToTotals(long[] audit) throws IOException {
        if (paddings != null && (paddings.value() == null || paddings.value().length != spec.paddingBytes())) {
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
        if (pingTimer != null) {
            pingTimer.shutdownNow();
        }
        if (controller != null) {
            controller.leave();
        }
        super.close();
    }
}
