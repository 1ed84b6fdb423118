package resurge;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;
import java.util.Arrays;

/** The workload's records, byte for byte as the harness makes them for every other engine. */
final class Records {
    private static final long GOLDEN = 0x9E3779B97F4A7C15L;
    private static final int CHECK_AT = 0;
    private static final int KEY_AT = 4;
    private static final int SEQUENCE_AT = 8;
    static final int PAYLOAD_AT = 16;
    private static final VarHandle INTS =
            MethodHandles.byteArrayViewVarHandle(int[].class, ByteOrder.LITTLE_ENDIAN);
    private static final VarHandle LONGS =
            MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

    private Records() {}

    static void write(byte[] record, long seed, int key, long sequence) {
        long word = identity(seed, key, sequence) * GOLDEN;
        int at = PAYLOAD_AT;
        for (; at + Long.BYTES <= record.length; at += Long.BYTES, word += GOLDEN) {
            LONGS.set(record, at, word);
        }
        for (; at < record.length; at++, word >>>= Byte.SIZE) {
            record[at] = (byte) word;
        }
        seal(record, seed, key, sequence);
    }

    /** Writes the header, for a payload that is in place. */
    static void seal(byte[] record, long seed, int key, long sequence) {
        INTS.set(record, KEY_AT, key);
        LONGS.set(record, SEQUENCE_AT, sequence);
        INTS.set(record, CHECK_AT, check(record, seed));
    }

    /** Runs before any job, so that a figure is never taken on other records than the harness's. */
    static void confirm(byte[] sample, long seed) {
        byte[] own = new byte[sample.length];
        write(own, seed, key(sample), sequence(sample));
        if (!Arrays.equals(own, sample)) {
            throw new IllegalStateException("the Java job writes other records than the harness");
        }
    }

    static int key(byte[] record) {
        return (int) INTS.get(record, KEY_AT);
    }

    static long sequence(byte[] record) {
        return (long) LONGS.get(record, SEQUENCE_AT);
    }

    static boolean isIntact(byte[] record, long seed) {
        return (int) INTS.get(record, CHECK_AT) == check(record, seed);
    }

    private static long identity(long seed, int key, long sequence) {
        return (seed + Integer.toUnsignedLong(key)) * GOLDEN + sequence;
    }

    private static int check(byte[] record, long seed) {
        long sum = identity(seed, key(record), sequence(record));
        long sumOfSums = record.length;
        int at = PAYLOAD_AT;
        for (; at + Long.BYTES <= record.length; at += Long.BYTES) {
            sum += (long) LONGS.get(record, at);
            sumOfSums += sum;
        }
        for (; at < record.length; at++) {
            sum += Byte.toUnsignedLong(record[at]);
            sumOfSums += sum;
        }
        long mixed = sum * GOLDEN + Long.rotateLeft(sumOfSums, 32);
        return (int) (((mixed ^ (mixed >>> 32)) * GOLDEN) >>> 32);
    }
}
