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
    private final List<Cursor> cursors = new ArrayList<>();
    private final Conductor conductor;
    private final Board.Row row;
    private Cursor heartbeat;
    private long nextBeatAt;

    RecordReader(Workload workload, int task) {
        this.workload = workload;
        this.task = task;
        conductor = Conductor.join(workload);
        row = conductor.board.source(task);
    }

    @Override
    public void start() {
        if (!workload.restores()) {
            for (int index = task; index < workload.splits(); index += workload.parallelism()) {
                cursors.add(new Cursor(new Split(index, false, 0, 0, 0), workload));
            }
            if (workload.heartbeatKeys() > 0 && task < workload.splits()) {
                heartbeat = new Cursor(new Split(task, true, 0, 0, 0), workload);
            }
        }
        row.stamp(Column.OPENED_AT);
    }

    @Override
    public InputStatus pollNext(ReaderOutput<byte[]> output) throws IOException {
        Cursor cursor = null;
        long number = Long.MAX_VALUE;
        for (int at = 0; at < cursors.size(); at++) {
            if (cursors.get(at).number < number) {
                cursor = cursors.get(at);
                number = cursor.number;
            }
        }
        if (conductor.stopped || (workload.records() > 0 && number >= workload.records())) {
            row.set(Column.EMITTED, splits().mapToLong(split -> split.emitted).sum());
            conductor.exchange();
            return InputStatus.END_OF_INPUT;
        }
        if (number >= conductor.limit) {
            return heartbeat == null ? nap(LONGEST_NAP_NANOS) : beat(output);
        }
        if (workload.kind() == Workload.Kind.LATENCY) {
            long early = conductor.startAt + workload.dueAfter(number) - Clock.now();
            if (early > 0) {
                return nap(early);
            }
        }
        if (row.get(Column.FED) == 0) {
            row.stamp(Column.FIRST_EMITTED_AT);
        }
        output.collect(cursor.next());
        row.add(Column.FED, 1);
        return InputStatus.MORE_AVAILABLE;
    }

    private InputStatus beat(ReaderOutput<byte[]> output) {
        if (workload.rate() > 0) {
            long now = Clock.now();
            if (now < nextBeatAt) {
                return nap(nextBeatAt - now);
            }
            nextBeatAt = Math.max(nextBeatAt, now - LONGEST_NAP_NANOS) + workload.dueAfter(workload.splits());
        }
        output.collect(heartbeat.next());
        return InputStatus.MORE_AVAILABLE;
    }

    private static InputStatus nap(long nanos) {
        LockSupport.parkNanos(Math.min(nanos, LONGEST_NAP_NANOS));
        return InputStatus.MORE_AVAILABLE;
    }

    private Stream<Split> splits() {
        return Stream.concat(cursors.stream(), Stream.ofNullable(heartbeat)).map(cursor -> cursor.split);
    }

    @Override
    public List<Split> snapshotState(long checkpoint) {
        row.set(Column.FED_AT_SNAPSHOT, row.get(Column.FED));
        return splits().map(Split::copy).toList();
    }

    @Override
    public CompletableFuture<Void> isAvailable() {
        return CompletableFuture.completedFuture(null);
    }

    @Override
    public void addSplits(List<Split> restored) {
        restored.forEach(split -> cursors.add(new Cursor(split, workload)));
    }

    @Override
    public void notifyNoMoreSplits() {}

    @Override
    public void close() {
        conductor.leave();
    }
}
