package resurge;

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.common.TopicPartition;

/**
 * The harness's side of one run's topics: makes them, feeds the input and reads the output.
 *
 * <p>It writes frames, each of a length in four bytes and then lines of output. An empty frame says
 * that a step is done. A line of input lets it begin the next step.
 */
public final class TopicClient {
    private static final ObjectMapper JSON =
            new ObjectMapper().setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE);
    private static final FileOutputStream FRAMES = new FileOutputStream(FileDescriptor.out);
    private static final long WARM_UP_SECONDS = 4;
    private static final long WARM_UP_RECORDS_MAX = 1_000_000;
    /** The most that a broker allows by default. */
    private static final int FILL_TIMEOUT_MILLIS = 900_000;
    private static final long OFFSETS_EVERY_MILLIS = 20;
    /** Commit markers take offsets too, so the clock may stop a few records before the last. */
    private static final double TIMED_SHARE_MIN = 0.99;

    private TopicClient() {}

    public static void main(String[] arguments) {
        Harness.listen();
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> fail(failure));
        try {
            Job job = JSON.readValue(Harness.nextLine(), Job.class);
            replaceTopics(job);
            var reader = new OutputReader(job);
            if (job.topics().backlog() == 0) {
                feedByClock(job, reader);
            } else {
                feedBacklog(job, reader);
            }
        } catch (Throwable failure) {
            fail(failure);
        }
    }

    /** The broker is the harness's own, so all that is on it is left from an earlier run. */
    private static void replaceTopics(Job job) throws Exception {
        var topics = job.topics();
        try (var admin = Admin.create(Map.of("bootstrap.servers", topics.bootstrapServers()))) {
            admin.deleteTopics(admin.listTopics().names().get()).all().get();
            var wanted = Stream.of(topics.input(), topics.output(), topics.warmUpInput(), topics.warmUpOutput())
                    .map(name -> new NewTopic(name, job.splits(), (short) 1));
            admin.createTopics(wanted.toList()).all().get();
        }
    }

    private static void feedByClock(Job job, OutputReader reader) throws InterruptedException {
        fill(job, job.topics().warmUpInput(), Math.min(job.rate() * WARM_UP_SECONDS, WARM_UP_RECORDS_MAX));
        var feeder = new Feeder(job, job.topics().input(), 0, Map.of());
        feeder.producer().partitionsFor(job.topics().input());
        sayDone();
        new Thread(() -> reader.readUntil(Long.MAX_VALUE)).start();
        feeder.followClock();
    }

    /**
     * The backlog is written in one transaction, and so comes into view all at once for an engine that
     * is already warm. Nothing is written or read here while the engine works through it.
     */
    private static void feedBacklog(Job job, OutputReader reader) throws InterruptedException {
        long backlog = job.topics().backlog();
        fill(job, job.topics().input(), job.preload());
        sayDone();
        reader.readUntil(job.preload());

        Harness.nextLine();
        Map<String, Object> settings =
                Map.of("transactional.id", job.topics().input(), "transaction.timeout.ms", FILL_TIMEOUT_MILLIS);
        var feeder = new Feeder(job, job.topics().input(), job.preload(), settings);
        feeder.producer().initTransactions();
        feeder.producer().beginTransaction();
        feeder.sendUntil(job.preload() + backlog);
        feeder.producer().flush();
        var ends = reader.stableOffsets();
        long goal = sum(ends) + backlog;
        sayDone();

        Harness.nextLine();
        feeder.producer().commitTransaction();
        for (; sum(ends) < goal; ends = reader.stableOffsets()) {
            Thread.sleep(OFFSETS_EVERY_MILLIS);
        }
        sayDone();

        long timed = reader.readThrough(ends);
        if (timed < backlog * TIMED_SHARE_MIN) {
            throw new IllegalStateException("only " + timed + " of " + backlog
                    + " records were committed when the clock stopped; aborted ones or markers took the other offsets");
        }
        sayDone();
        reader.readUntil(Long.MAX_VALUE);
    }

    private static void fill(Job job, String topic, long records) {
        var feeder = new Feeder(job, topic, 0, Map.of());
        feeder.sendUntil(records);
        feeder.producer().close();
    }

    private static long sum(Map<TopicPartition, Long> offsets) {
        return offsets.values().stream().mapToLong(Long::longValue).sum();
    }

    private static void sayDone() {
        send(new byte[0]);
    }

    static synchronized void send(byte[] frame) {
        try {
            FRAMES.write(ByteBuffer.allocate(Integer.BYTES).putInt(frame.length).array());
            FRAMES.write(frame);
        } catch (IOException failure) {
            fail(failure);
        }
    }

    /** The harness quotes the last line of standard error. */
    static void fail(Throwable failure) {
        System.err.println(failure);
        Runtime.getRuntime().halt(1);
    }
}
