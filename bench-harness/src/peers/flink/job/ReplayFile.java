package resurge;

import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Path;

/** One split's share of the user's rows, in the file that the harness's {@code file.rs} wrote. */
record ReplayFile(String path, long rows) implements Serializable {
    private static final int ENTRY_HEADER_BYTES = 16;
    private static final int LONGEST_REUSED_RECORD = 4096;

    /** Reads the file, and starts again at its end. */
    final class Reader {
        private final ByteBuffer entries;
        /** One array for each length, since Flink serializes a whole array. */
        private final byte[][] reused = new byte[LONGEST_REUSED_RECORD + 1][];

        Reader() {
            try (FileChannel file = FileChannel.open(Path.of(path))) {
                entries = file.map(FileChannel.MapMode.READ_ONLY, 0, file.size()).order(ByteOrder.LITTLE_ENDIAN);
            } catch (IOException failure) {
                throw new UncheckedIOException(failure);
            }
        }

        /** The split's next record; the split moves on. */
        byte[] next(Split split, long seed) {
            int at = split.offset;
            int length = entries.getInt(at);
            long before = Integer.toUnsignedLong(entries.getInt(at + 8));
            long rowsOfKey = Integer.toUnsignedLong(entries.getInt(at + 12));
            byte[] record = arrayOf(Records.PAYLOAD_AT + length);
            entries.get(at + ENTRY_HEADER_BYTES, record, Records.PAYLOAD_AT, length);
            Records.seal(record, seed, entries.getInt(at + 4), split.pass * rowsOfKey + before);
            split.advance(ENTRY_HEADER_BYTES + length, entries.limit());
            return record;
        }

        private byte[] arrayOf(int length) {
            if (length > LONGEST_REUSED_RECORD) {
                return new byte[length];
            }
            if (reused[length] == null) {
                reused[length] = new byte[length];
            }
            return reused[length];
        }
    }
}
