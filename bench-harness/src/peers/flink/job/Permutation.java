package resurge;

/** A seeded order of the numbers below a bound, exactly as in the harness's {@code permutation.rs}. */
final class Permutation {
    private static final long GOLDEN = 0x9E3779B97F4A7C15L;
    private static final int ROUNDS = 2;

    private final long bound;
    private final int lowBits;
    private final long lowMask;
    private final long highBound;

    Permutation(long bound) {
        this.bound = bound;
        lowBits = (Long.SIZE - 1 - Long.numberOfLeadingZeros(bound)) / 2;
        lowMask = (1L << lowBits) - 1;
        highBound = (bound + lowMask) >>> lowBits;
    }

    long apply(long seed, long number) {
        do {
            long high = number >>> lowBits;
            long low = number & lowMask;
            for (long round = 0; round < ROUNDS; round++) {
                high = wrap(high + highStep(seed, round, low));
                low ^= lowStep(seed, round, high);
            }
            number = high << lowBits | low;
        } while (number >= bound);
        return number;
    }

    long invert(long seed, long number) {
        do {
            long high = number >>> lowBits;
            long low = number & lowMask;
            for (long round = ROUNDS - 1; round >= 0; round--) {
                low ^= lowStep(seed, round, high);
                high = wrap(high + highBound - highStep(seed, round, low));
            }
            number = high << lowBits | low;
        } while (number >= bound);
        return number;
    }

    private long highStep(long seed, long round, long low) {
        return ((mix(seed, (2 * round) << 32 | low) >>> 32) * highBound) >>> 32;
    }

    private long lowStep(long seed, long round, long high) {
        return (mix(seed, (2 * round + 1) << 32 | high) >>> 32) & lowMask;
    }

    private long wrap(long high) {
        return high < highBound ? high : high - highBound;
    }

    static long mix(long seed, long value) {
        long product = (seed ^ value) * GOLDEN;
        return (product ^ product >>> 32) * GOLDEN;
    }
}
