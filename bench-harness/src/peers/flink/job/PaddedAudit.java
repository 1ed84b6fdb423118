package resurge;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.SplittableRandom;

/** A key's padding and then its {@link KeyAudit}, as one value that every record reads and writes. */
final class PaddedAudit {
    private PaddedAudit() {}

    /** Bytes that cannot be compressed. */
    static byte[] padding(int key, int paddingBytes) {
        byte[] noise = new byte[paddingBytes];
        new SplittableRandom(key).nextBytes(noise);
        return noise;
    }

    static long[] audit(byte[] value, int paddingBytes) {
        ByteBuffer bytes = ByteBuffer.wrap(value).position(paddingBytes);
        long[] audit = new long[bytes.remaining() / Long.BYTES];
        for (int at = 0; at < audit.length; at++) {
            audit[at] = bytes.getLong();
        }
        return audit;
    }

    /** Returns the same array, changed in place, unless it had to change its length. */
    static byte[] withAudit(byte[] value, int paddingBytes, long[] audit) {
        int length = paddingBytes + audit.length * Long.BYTES;
        ByteBuffer bytes = ByteBuffer.wrap(value.length == length ? value : Arrays.copyOf(value, length));
        bytes.position(paddingBytes);
        for (long word : audit) {
            bytes.putLong(word);
        }
        return bytes.array();
    }
}
