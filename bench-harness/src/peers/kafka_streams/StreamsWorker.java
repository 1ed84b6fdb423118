package resurge;

import static resurge.StreamsLauncher.JSON;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;

/** One instance of the application. It tells the launcher its ids once it has joined the group. */
public final class StreamsWorker {
    private static final long POLL_MILLIS = 20;

    /** What the launcher sends. {@code store} is a value of {@code --kafka-streams-store}. */
    public record Order(Job job, int serial, boolean isSpare, String store, Map<String, String> settings) {}

    /** An instance's place in its group, and its producers. Each thread has an id of each kind. */
    public record Ids(String group, List<String> members, List<String> producers) {}

    private StreamsWorker() {}

    public static void main(String[] arguments) {
        Harness.listen();
        try {
            Order order = JSON.readValue(Harness.nextLine(), Order.class);
            if (order.isSpare) {
                warmUp(order);
            }
            var streams = start(order, order.job, order.job.topics().output());
            Harness.say(JSON.writeValueAsString(Map.of("type", "joined", "ids", ids(order, order.job.topics().output(), streams))));
        } catch (Throwable failure) {
            StreamsLauncher.fail(failure);
        }
    }

    /** A standby runs none of the code that processes records, so a job of the same kind has it compiled. */
    private static void warmUp(Order order) throws Exception {
        var topics = order.job.topics();
        try (var unheard = new DatagramSocket(0, InetAddress.getLoopbackAddress())) {
            ObjectNode copy = JSON.valueToTree(order.job);
            copy.put("progress_port", unheard.getLocalPort());
            copy.withObjectProperty("topics").put("input", topics.warmUpInput()).put("output", topics.warmUpOutput());
            String group = topics.warmUpOutput() + "-" + order.serial;
            Ids ids;
            try (var streams = start(order, JSON.treeToValue(copy, Job.class), group)) {
                Thread.sleep(StreamsLauncher.WARM_UP_SECONDS * 1000L);
                ids = ids(order, group, streams);
            }
            Harness.say(JSON.writeValueAsString(Map.of("type", "closed", "ids", ids)));
        }
    }

    private static KafkaStreams start(Order order, Job job, String group) throws Exception {
        var settings = new Properties();
        // Kafka Streams casts some of its clients' switches without parsing them.
        order.settings.forEach((key, value) -> settings.put(key, value.matches("true|false") ? Boolean.valueOf(value) : value));
        settings.put("application.id", group);
        settings.put("bootstrap.servers", job.topics().bootstrapServers());
        settings.put("state.dir", job.stateDir() + "/" + order.serial);
        // Nothing listens here. The assignor takes the port as the instance's age.
        settings.put("application.server", "127.0.0.1:" + order.serial);
        settings.put("group.instance.id", "worker-" + order.serial);
        boolean isCached = Long.parseLong(order.settings.get("statestore.cache.max.bytes")) > 0;
        var streams = new KafkaStreams(CountTopology.of(job, order.store, isCached), settings);
        streams.setUncaughtExceptionHandler(failure -> {
            // A thread that wakes after its transaction has timed out can get an error that ends it.
            if (job.fault().equals("pause")) {
                return StreamThreadExceptionResponse.REPLACE_THREAD;
            }
            StreamsLauncher.fail(failure);
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        streams.start();
        while (streams.state() != KafkaStreams.State.RUNNING) {
            Thread.sleep(POLL_MILLIS);
        }
        return streams;
    }

    private static Ids ids(Order order, String group, KafkaStreams streams) {
        var ids = new Ids(group, new ArrayList<>(), new ArrayList<>());
        for (var thread : streams.metadataForLocalThreads()) {
            // A thread is called APPLICATION-PROCESS-StreamThread-INDEX, and its ids are made of the same parts.
            String[] parts = thread.threadName().split("-StreamThread");
            ids.members.add("worker-" + order.serial + parts[1]);
            ids.producers.add(parts[0] + parts[1]);
        }
        return ids;
    }
}
