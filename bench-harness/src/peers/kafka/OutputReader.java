package resurge;

import java.io.ByteArrayOutputStream;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Reads the committed records of the output topic, and passes their values to the harness as lines. */
final class OutputReader {
    private static final Duration POLL_TIMEOUT = Duration.ofMillis(100);

    private final KafkaConsumer<byte[], byte[]> consumer;
    private final List<TopicPartition> partitions;
    private final ByteArrayOutputStream lines = new ByteArrayOutputStream();
    private long records;

    OutputReader(Job job) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", job.topics().bootstrapServers(),
                "isolation.level", "read_committed",
                "auto.offset.reset", "earliest",
                "fetch.max.wait.ms", 50,
                "max.poll.records", 50_000,
                "receive.buffer.bytes", -1);
        consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        partitions = IntStream.range(0, job.splits())
                .mapToObj(partition -> new TopicPartition(job.topics().output(), partition))
                .toList();
        consumer.assign(partitions);
    }

    /** Reads until it has passed on so many records in all. */
    void readUntil(long total) {
        while (records < total) {
            read(Map.of());
        }
    }

    /** For each partition, the offset below which all is committed or aborted. */
    Map<TopicPartition, Long> stableOffsets() {
        return new HashMap<>(consumer.endOffsets(partitions));
    }

    /** Reads at least up to these offsets, and gives the number of records that it found below them. */
    long readThrough(Map<TopicPartition, Long> ends) {
        long below = 0;
        while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
            below += read(ends);
        }
        return below;
    }

    private long read(Map<TopicPartition, Long> ends) {
        var polled = consumer.poll(POLL_TIMEOUT);
        long below = 0;
        lines.reset();
        for (var partition : polled.partitions()) {
            long end = ends.getOrDefault(partition, 0L);
            for (var record : polled.records(partition)) {
                if (record.value() != null) {
                    lines.writeBytes(record.value());
                }
                lines.write('\n');
                below += record.offset() < end ? 1 : 0;
            }
        }
        records += polled.count();
        if (!polled.isEmpty()) {
            TopicClient.send(lines.toByteArray());
        }
        return below;
    }
}
