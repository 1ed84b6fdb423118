package resurge;

import java.io.IOException;
import java.net.DatagramPacket;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/** Tells the harness how far one task has come. */
final class Reporter implements AutoCloseable {
    private static final long REPORT_EVERY_NANOS = 5_000_000;

    private final DatagramSocket socket = new DatagramSocket(0, InetAddress.getLoopbackAddress());
    private final int port;
    private final boolean isSilent;
    private final String identity;
    /** For each split, the number after its latest record here. */
    private final long[] reached;

    private boolean hasBegun;
    private long records;
    private long reportedAt;

    /** The task gets records from so many splits. */
    Reporter(Job job, int splits, int task, int tasks, long instance) throws IOException {
        port = job.progressPort();
        isSilent = !job.reportsProgress();
        reached = new long[splits];
        identity = "{\"task\":" + task + ",\"tasks\":" + tasks + ",\"pid\":"
                + ProcessHandle.current().pid() + ",\"instance\":" + instance;
    }

    /** For a task that gets each split's records in their order. */
    void processed(long number, int split) throws IOException {
        if (isSilent) {
            return;
        }
        if (!hasBegun) {
            Arrays.fill(reached, number);
        }
        reached[split] = number + 1;
        records++;
        long now = System.nanoTime();
        if (!hasBegun || now - reportedAt >= REPORT_EVERY_NANOS) {
            send(records, Arrays.stream(reached).min().getAsLong());
            hasBegun = true;
            records = 0;
            reportedAt = now;
        }
    }

    void send(long count, Long next) throws IOException {
        String text = identity + ",\"time_us\":" + Harness.nowMicros() + ",\"records\":" + count + ",\"next\":" + next + "}";
        byte[] bytes = text.getBytes(StandardCharsets.UTF_8);
        socket.send(new DatagramPacket(bytes, bytes.length, InetAddress.getLoopbackAddress(), port));
    }

    @Override
    public void close() {
        socket.close();
    }
}
