package resurge;

import java.util.Arrays;

/**
 * One key's audit, kept in a {@code long[]} because that is the state Flink copies and saves
 * fastest. While all is well it holds only the next sequence. After the first fault it also holds
 * three counters, then the missing sequences as half-open ranges.
 */
final class KeyAudit {
    static final int NEXT = 0;
    static final int DUPLICATED = 1;
    static final int REORDERED = 2;
    static final int CORRUPTED = 3;
    private static final int RANGES = 4;

    private KeyAudit() {}

    static long[] empty() {
        return new long[1];
    }

    /** Returns the same array, changed in place, unless it had to change its length. */
    static long[] observe(long[] audit, long sequence) {
        long next = audit[NEXT];
        if (sequence == next) {
            audit[NEXT]++;
            return audit;
        }
        long[] wide = widen(audit);
        if (sequence > next) {
            wide[NEXT] = sequence + 1;
            return withRange(wide, next, sequence);
        }
        for (int at = RANGES; at < wide.length; at += 2) {
            if (wide[at] <= sequence && sequence < wide[at + 1]) {
                wide[REORDERED]++;
                long start = wide[at];
                wide[at] = sequence + 1;
                return withRange(wide, start, sequence);
            }
        }
        wide[DUPLICATED]++;
        return wide;
    }

    static long[] observeCorrupted(long[] audit) {
        long[] wide = widen(audit);
        wide[CORRUPTED]++;
        return wide;
    }

    static long counter(long[] audit, int counter) {
        return counter < audit.length ? audit[counter] : 0;
    }

    static long missing(long[] audit) {
        long missing = 0;
        for (int at = RANGES; at < audit.length; at += 2) {
            missing += audit[at + 1] - audit[at];
        }
        return missing;
    }

    private static long[] widen(long[] audit) {
        return audit.length < RANGES ? Arrays.copyOf(audit, RANGES) : audit;
    }

    private static long[] withRange(long[] audit, long start, long end) {
        if (start == end) {
            return audit;
        }
        long[] longer = Arrays.copyOf(audit, audit.length + 2);
        longer[audit.length] = start;
        longer[audit.length + 1] = end;
        return longer;
    }
}
