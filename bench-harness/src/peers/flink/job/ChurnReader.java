package resurge;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.SourceOutput;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.core.io.InputStatus;
import resurge.Board.Column;

/**
 * One source task of a leak job. Each of its lanes reads one uniquely named split after another,
 * and creates and releases an output for each, as Flink's own connectors do.
 */
final class ChurnReader implements SourceReader<byte[], Split> {
    private static final long NAP_NANOS = 1_000_000;

    private final Workload workload;
    private final List<Split> lanes = new ArrayList<>();
    /** By lane: the output of the split that is open. */
    private final List<SourceOutput<byte[]>> outputs = new ArrayList<>();
    private final byte[] record;
    private final Conductor conductor;
    private final Board.Row row;
    private int turn;

    ChurnReader(Workload workload, int task) {
        this.workload = workload;
        record = new byte[workload.recordSize()];
        conductor = Conductor.join(workload);
        row = conductor.board.source(task);
        for (int lane = task; lane < workload.splits(); lane += workload.parallelism()) {
            lanes.add(new Split(lane, false, 0, 0, 0));
            outputs.add(null);
        }
    }

    @Override
    public void start() {
        row.stamp(Column.OPENED_AT);
    }

    @Override
    public InputStatus pollNext(ReaderOutput<byte[]> output) {
        if (conductor.stopped) {
            return InputStatus.END_OF_INPUT;
        }
        for (int waiting = 0; waiting < lanes.size(); waiting++) {
            turn = (turn + 1) % lanes.size();
            Split lane = lanes.get(turn);
            long split = lane.lap * workload.splits() + lane.index;
            if (split < conductor.limit) {
                emit(lane, split, output);
                return InputStatus.MORE_AVAILABLE;
            }
        }
        LockSupport.parkNanos(NAP_NANOS);
        return InputStatus.MORE_AVAILABLE;
    }

    private void emit(Split lane, long split, ReaderOutput<byte[]> output) {
        if (lane.offset == 0) {
            outputs.set(turn, output.createOutputForSplit("split-" + split));
        }
        Records.write(record, workload.seed(), lane.index, lane.emitted);
        outputs.get(turn).collect(record, lane.emitted);
        row.add(Column.EMITTED, 1);
        lane.advance(1, (int) workload.lapRecords());
        if (lane.offset == 0) {
            outputs.set(turn, null);
            output.releaseOutputForSplit("split-" + split);
        }
    }

    @Override
    public List<Split> snapshotState(long checkpoint) {
        return lanes.stream().map(Split::copy).toList();
    }

    @Override
    public CompletableFuture<Void> isAvailable() {
        return CompletableFuture.completedFuture(null);
    }

    @Override
    public void addSplits(List<Split> restored) {
        throw new IllegalStateException("a leak job is never restored");
    }

    @Override
    public void notifyNoMoreSplits() {}

    @Override
    public void close() {
        conductor.leave();
    }
}
