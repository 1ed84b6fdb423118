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
import resurge.TaskStats.Column;

/** One source task: emits its splits' records in rising order, as far as the controller allows. */
final class RecordReader implements SourceReader<byte[], Split> {
    /** A reader sleeps on its own thread, which wakes sooner than a timer would through the task's mailbox. */
    private static final long LONGEST_SLEEP_NANOS = 1_000_000;

    private final JobSpec spec;
    private final int task;
    private final List<Cursor> cursors = new ArrayList<>();
    private final JobController controller;
    private final TaskStats.Row row;
    private Cursor heartbeat;
    private long nextBeatAt;

    RecordReader(JobSpec spec, int task) {
        this.spec = spec;
        this.task = task;
        controller = JobController.join(spec);
        row = controller.taskStats.source(task);
    }

    @Override
    public void start() {
        if (!spec.restores()) {
            for (int index = task; index < spec.splits(); index += spec.parallelism()) {
                cursors.add(new Cursor(new Split(index, false, 0, 0, 0), spec));
            }
            if (spec.heartbeatKeys() > 0 && task < spec.splits()) {
                heartbeat = new Cursor(new Split(task, true, 0, 0, 0), spec);
            }
        }
        row.setToNow(Column.OPENED_AT);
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
        if (controller.stopped || (spec.records() > 0 && number >= spec.records())) {
            row.set(Column.EMITTED, splits().mapToLong(split -> split.emitted).sum());
            controller.exchange();
            return InputStatus.END_OF_INPUT;
        }
        if (number >= controller.limit) {
            return heartbeat == null ? sleep(LONGEST_SLEEP_NANOS) : beat(output);
        }
        if (spec.kind() == JobSpec.Kind.LATENCY) {
            long early = controller.startAt + spec.dueAfter(number) - Clock.now();
            if (early > 0) {
                return sleep(early);
            }
        }
        if (row.get(Column.FIRST_EMITTED_AT) == 0 && number >= spec.untimedRecords()) {
            if (spec.untimedRecords() > 0) {
                row.set(Column.CPU_AT_START, Jobs.cpuNanos());
            }
            row.setToNow(Column.FIRST_EMITTED_AT);
        }
        output.collect(cursor.next());
        row.add(Column.STREAM_EMITTED, 1);
        return InputStatus.MORE_AVAILABLE;
    }

    private InputStatus beat(ReaderOutput<byte[]> output) {
        if (spec.rate() > 0) {
            long now = Clock.now();
            if (now < nextBeatAt) {
                return sleep(nextBeatAt - now);
            }
            nextBeatAt = Math.max(nextBeatAt, now - LONGEST_SLEEP_NANOS) + spec.dueAfter(spec.splits());
        }
        output.collect(heartbeat.next());
        return InputStatus.MORE_AVAILABLE;
    }

    private static InputStatus sleep(long nanos) {
        LockSupport.parkNanos(Math.min(nanos, LONGEST_SLEEP_NANOS));
        return InputStatus.MORE_AVAILABLE;
    }

    private Stream<Split> splits() {
        return Stream.concat(cursors.stream(), Stream.ofNullable(heartbeat)).map(cursor -> cursor.split);
    }

    @Override
    public List<Split> snapshotState(long checkpoint) {
        row.set(Column.STREAM_EMITTED_AT_SNAPSHOT, row.get(Column.STREAM_EMITTED));
        return splits().map(Split::copy).toList();
    }

    @Override
    public CompletableFuture<Void> isAvailable() {
        return CompletableFuture.completedFuture(null);
    }

    @Override
    public void addSplits(List<Split> restored) {
        restored.forEach(split -> cursors.add(new Cursor(split, spec)));
    }

    @Override
    public void notifyNoMoreSplits() {}

    @Override
    public void close() {
        controller.leave();
    }
}
