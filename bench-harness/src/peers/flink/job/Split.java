package resurge;

import java.nio.ByteBuffer;
import org.apache.flink.api.connector.source.SourceSplit;
import org.apache.flink.core.io.SimpleVersionedSerializer;

/** One share of the keys, or one replay file, with the position of its next record. */
final class Split implements SourceSplit {
    final int index;
    final boolean heartbeat;
    /** Records before this place, over every job that has read the split. */
    long emitted;
    long pass;
    /** Within the pass: keys past the split's first, bytes into its replay file, or entries of the schedule. */
    int offset;

    Split(int index, boolean heartbeat, long emitted, long pass, int offset) {
        this.index = index;
        this.heartbeat = heartbeat;
        this.emitted = emitted;
        this.pass = pass;
        this.offset = offset;
    }

    Split copy() {
        return new Split(index, heartbeat, emitted, pass, offset);
    }

    void advance(int step, int passEnd) {
        emitted++;
        if (offset < passEnd - step) {
            offset += step;
        } else {
            offset = 0;
            pass++;
        }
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
            ByteBuffer bytes = ByteBuffer.allocate(3 * Integer.BYTES + 2 * Long.BYTES);
            bytes.putInt(split.index).putInt(split.heartbeat ? 1 : 0);
            return bytes.putLong(split.emitted).putLong(split.pass).putInt(split.offset).array();
        }

        @Override
        public Split deserialize(int version, byte[] serialized) {
            ByteBuffer bytes = ByteBuffer.wrap(serialized);
            return new Split(bytes.getInt(), bytes.getInt() == 1, bytes.getLong(), bytes.getLong(), bytes.getInt());
        }
    }
}
