package resurge;

import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.SplittableRandom;

/** The job of the peer protocol, and its records. */
public record Job(
        String workload,
        String fault,
        long rate,
        long preload,
        int splits,
        long keys,
        long[] keyBounds,
        int paddingBytes,
        long seed,
        int from,
        int to,
        long checkpointEveryMs,
        String stateDir,
        String outDir,
        String clockFile,
        int progressPort,
        Topics topics)
        implements Serializable {

    /** Null if the job makes its own records and writes files. */
    public record Topics(
            String bootstrapServers,
            String input,
            String output,
            String warmUpInput,
            String warmUpOutput,
            long backlog)
            implements Serializable {}

    /** A job that is timed over a backlog spends nothing on reports. */
    boolean reportsProgress() {
        return topics == null || topics.backlog == 0;
    }

    /** On topics a key's records share a partition, as a producer with keys would have it. */
    int split(long number, long key) {
        return (int) ((topics == null ? number : key) % splits);
    }

    /** The start of the harness's clock, or 0 if it has not started. */
    long readClock() {
        try {
            return Long.parseLong(Files.readString(Path.of(clockFile)).trim());
        } catch (IOException notYet) {
            return 0;
        }
    }

    long due(long startMicros) {
        long micros = startMicros == 0 ? 0 : Math.max(0, Harness.nowMicros() - startMicros);
        return preload + micros / 1_000_000 * rate + micros % 1_000_000 * rate / 1_000_000;
    }

    long key(long number) {
        if (number < preload || keyBounds.length == 0) {
            return number % keys;
        }
        long bits = (seed + number) * 0x9e3779b97f4a7c15L;
        bits = (bits ^ bits >>> 30) * 0xbf58476d1ce4e5b9L;
        bits = (bits ^ bits >>> 27) * 0x94d049bb133111ebL;
        bits ^= bits >>> 31;
        int band = (int) ((bits >>> 32) * (keyBounds.length - 1) >>> 32);
        return keyBounds[band] + ((bits & 0xffffffffL) * (keyBounds[band + 1] - keyBounds[band]) >>> 32);
    }

    /** A key's state is its count in eight bytes, and then its padding. */
    byte[] newState(long key) {
        byte[] state = new byte[Long.BYTES + paddingBytes];
        new SplittableRandom(key).nextBytes(state);
        return ByteBuffer.wrap(state).putLong(0).array();
    }

    /** Adds one to the count, and gives the line for this record. */
    static String count(byte[] state, long number) {
        ByteBuffer bytes = ByteBuffer.wrap(state);
        return number + "," + bytes.putLong(0, bytes.getLong(0) + 1).getLong(0);
    }
}
