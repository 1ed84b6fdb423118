package resurge;

import java.util.ArrayList;
import java.util.List;

/** Counts durations to three significant digits, for the harness to merge into an HdrHistogram. */
final class LatencyHistogram {
    private static final int PRECISION_BITS = 11;

    private final long[] counts = new long[Long.SIZE << PRECISION_BITS];

    void record(long nanos) {
        long value = Math.max(nanos, 0);
        int shift = Math.max(0, Long.SIZE - Long.numberOfLeadingZeros(value) - PRECISION_BITS);
        counts[(shift << PRECISION_BITS) + (int) (value >>> shift)]++;
    }

    /** Pairs of nanoseconds and count. */
    List<long[]> buckets() {
        List<long[]> buckets = new ArrayList<>();
        for (int at = 0; at < counts.length; at++) {
            if (counts[at] > 0) {
                long leadingBits = at & ((1 << PRECISION_BITS) - 1);
                buckets.add(new long[] {leadingBits << (at >> PRECISION_BITS), counts[at]});
            }
        }
        return buckets;
    }
}
