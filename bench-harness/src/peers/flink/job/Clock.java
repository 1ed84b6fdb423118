package resurge;

import java.time.Instant;
import java.time.temporal.ChronoUnit;

/** Nanoseconds since 1970: monotonic in one JVM, and as well aligned as the hosts' clocks. */
final class Clock {
    private static final long OFFSET = offset();

    private Clock() {}

    static long now() {
        return System.nanoTime() + OFFSET;
    }

    /** A pause between the two readings can only lower the offset, so the highest of several is the most exact. */
    private static long offset() {
        long offset = Long.MIN_VALUE;
        for (int attempt = 0; attempt < 16; attempt++) {
            long wall = ChronoUnit.NANOS.between(Instant.EPOCH, Instant.now());
            offset = Math.max(offset, wall - System.nanoTime());
        }
        return offset;
    }
}
