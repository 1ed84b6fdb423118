package resurge;

import java.io.Serializable;
import org.apache.flink.api.common.accumulators.LongCounter;
import org.apache.flink.api.common.accumulators.LongMaximum;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/** Ends a Nexmark query by counting its rows and adding up their hashes, as {@code digest.rs} does. */
final class Digest<T> extends AbstractStreamOperator<Void> implements OneInputStreamOperator<T, Void> {
    static final String ROWS = "rows";
    static final String SUM = "sum";
    static final String ENDED_AT = "ended at";
    static final String CHECKPOINTS = "checkpoints";
    private static final long serialVersionUID = 1;

    interface RowHash<T> extends Serializable {
        long of(T row);
    }

    private final RowHash<T> hash;
    private long rows;
    private long sum;
    private long checkpoints;

    private Digest(RowHash<T> hash) {
        this.hash = hash;
    }

    static <T> void of(DataStream<T> rows, RowHash<T> hash) {
        rows.transform("digest", Types.VOID, new Digest<>(hash));
    }

    static long hash(long first, long second) {
        return then(then(0, first), second);
    }

    static long then(long hash, long number) {
        return Long.rotateLeft((hash ^ number) * 0xbf58476d1ce4e5b9L, 29);
    }

    /** The events' texts are ASCII, and never empty. */
    static long text(String text) {
        return (long) text.length() << 16 | text.charAt(0) << 8 | text.charAt(text.length() - 1);
    }

    @Override
    public void processElement(StreamRecord<T> row) {
        rows++;
        sum += hash.of(row.getValue());
    }

    @Override
    public void notifyCheckpointComplete(long checkpoint) throws Exception {
        super.notifyCheckpointComplete(checkpoint);
        checkpoints++;
    }

    @Override
    public void finish() {
        getRuntimeContext().addAccumulator(ENDED_AT, new LongMaximum(Clock.now()));
        getRuntimeContext().addAccumulator(ROWS, new LongCounter(rows));
        getRuntimeContext().addAccumulator(SUM, new LongCounter(sum));
        getRuntimeContext().addAccumulator(CHECKPOINTS, new LongMaximum(checkpoints));
    }
}
