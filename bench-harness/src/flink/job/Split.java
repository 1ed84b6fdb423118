package resurge;

import java.nio.ByteBuffer;
import org.apache.flink.api.connector.source.SourceSplit;
import org.apache.flink.core.io.SimpleVersionedSerializer;

/** The keys that leave one remainder, and the next record among them. Both ranges of keys have splits. */
final class Split implements SourceSplit {
    final int index;
    final boolean heartbeat;
    /** Counted from the start of its range. */
    int key;
    long sequence;

    Split(int index, boolean heartbeat, int key, long sequence) {
        this.index = index;
        this.heartbeat = heartbeat;
        this.key = key;
        this.sequence = sequence;
    }

    Split copy() {
        return new Split(index, heartbeat, key, sequence);
    }

    private int keys(Workload workload) {
        return heartbeat ? workload.heartbeatKeys() : workload.keys();
    }

    long number(Workload workload) {
        return sequence * workload.keys() + key;
    }

    void advance(Workload workload) {
        if (key < keys(workload) - workload.splits()) {
            key += workload.splits();
        } else {
            key = index;
            sequence++;
        }
    }

    /** How many records this split has emitted, over every job that has read it. */
    long emitted(Workload workload) {
        long ownedKeys = (keys(workload) - 1 - index) / workload.splits() + 1;
        return sequence * ownedKeys + key / workload.splits();
    }

    @Override
    public String splitId() {
        return (heartbeat ? "heartbeat-" : "stream-") + index;
    }

    static final class Serializer implements SimpleVersionedSerializer<Split> {
        @Override
        public int getVersion() {
            return 1;
        }

        @Override
        public byte[] serialize(Split split) {
            ByteBuffer bytes = ByteBuffer.allocate(3 * Integer.BYTES + Long.BYTES);
            bytes.putInt(split.index).putInt(split.heartbeat ? 1 : 0);
            return bytes.putInt(split.key).putLong(split.sequence).array();
        }

        @Override
        public Split deserialize(int version, byte[] serialized) {
            ByteBuffer bytes = ByteBuffer.wrap(serialized);
            return new Split(bytes.getInt(), bytes.getInt() == 1, bytes.getInt(), bytes.getLong());
        }
    }
}
