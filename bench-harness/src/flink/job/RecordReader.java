package resurge;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.core.io.InputStatus;
import resurge.Board.Column;

/** One source task: emits its splits' records in rising order, as far as the conductor allows. */
final class RecordReader implements SourceReader<byte[], Split> {
    /** A reader waits on its own thread, which wakes sooner than a timer and a letter would. */
    private static final long LONGEST_NAP_NANOS = 1_000_000;

    private final Workload workload;
    private final int task;
    private final List<Split> splits = new ArrayList<>();
    /** Flink serializes a record before {@code collect} returns, so one array serves for all. */
    private final byte[] record;
    private final Conductor conductor;
    private final Board.Row row;
    private boolean hasEmitted;
    private Split heartbeat;
    private long nextBeatAt;

    RecordReader(Workload workload, int task) {
        this.workload = workload;
        this.task = task;
        record = new byte[workload.recordSize()];
        conductor = Conductor.join(workload);
        row = conductor.board.source(task);
    }

    @Override
    public void start() {
        if (!workload.restores()) {
            for (int index = task; index < workload.splits(); index += workload.parallelism()) {
                splits.add(new Split(index, false, index, 0));
            }
            if (workload.heartbeatKeys() > 0 && task < workload.splits()) {
                heartbeat = new Split(task, true, task, 0);
            }
        }
        row.stamp(Column.OPENED_AT);
    }

    @Override
    public InputStatus pollNext(ReaderOutput<byte[]> output) throws IOException {
        Split split = null;
        long number = Long.MAX_VALUE;
        for (int at = 0; at < splits.size(); at++) {
            long candidate = splits.get(at).number(workload);
            if (candidate < number) {
                number = candidate;
                split = splits.get(at);
            }
        }
        if (conductor.stopped || (workload.records() > 0 && number >= workload.records())) {
            postPosition();
            conductor.exchange();
            return InputStatus.END_OF_INPUT;
        }
        if (number >= conductor.limit) {
            if (workload.kind() == Workload.Kind.SERIES && heartbeat != null) {
                return beat(output);
            }
            postPosition();
            return nap(LONGEST_NAP_NANOS);
        }
        if (workload.kind() == Workload.Kind.LATENCY) {
            long early = conductor.startAt + workload.dueAfter(number) - Clock.now();
            if (early > 0) {
                return nap(Math.min(early, LONGEST_NAP_NANOS));
            }
        }
        if (!hasEmitted) {
            hasEmitted = true;
            row.stamp(Column.FIRST_EMITTED_AT);
        }
        return emit(split, split.key, output);
    }

    private InputStatus beat(ReaderOutput<byte[]> output) {
        if (workload.rate() > 0) {
            long now = Clock.now();
            if (now < nextBeatAt) {
                return nap(Math.min(nextBeatAt - now, LONGEST_NAP_NANOS));
            }
            nextBeatAt = Math.max(nextBeatAt, now - LONGEST_NAP_NANOS) + workload.dueAfter(workload.splits());
        }
        return emit(heartbeat, workload.keys() + heartbeat.key, output);
    }

    private InputStatus emit(Split split, int key, ReaderOutput<byte[]> output) {
        Records.write(record, workload.seed(), key, split.sequence);
        split.advance(workload);
        output.collect(record);
        return InputStatus.MORE_AVAILABLE;
    }

    private static InputStatus nap(long nanos) {
        LockSupport.parkNanos(nanos);
        return InputStatus.MORE_AVAILABLE;
    }

    private void postPosition() {
        row.set(Column.EMITTED, allSplits().mapToLong(split -> split.emitted(workload)).sum());
    }

    private Stream<Split> allSplits() {
        return Stream.concat(splits.stream(), Stream.ofNullable(heartbeat));
    }

    @Override
    public List<Split> snapshotState(long checkpoint) {
        return allSplits().map(Split::copy).toList();
    }

    @Override
    public CompletableFuture<Void> isAvailable() {
        return CompletableFuture.completedFuture(null);
    }

    @Override
    public void addSplits(List<Split> restored) {
        splits.addAll(restored);
    }

    @Override
    public void notifyNoMoreSplits() {}

    @Override
    public void close() {
        conductor.leave();
    }
}
