package resurge;

import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import java.util.SplittableRandom;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Writes the job's records to a topic. */
final class Feeder {
    private static final int VALUE_BYTES = 100;

    private final Job job;
    private final String topic;
    private final KafkaProducer<byte[], byte[]> producer;
    private final SplittableRandom padding = new SplittableRandom(0);
    private long next;

    /** Its first record has the number {@code first}. */
    Feeder(Job job, String topic, long first, Map<String, Object> ownSettings) {
        this.job = job;
        this.topic = topic;
        next = first;
        var settings = new HashMap<>(ownSettings);
        settings.put("bootstrap.servers", job.topics().bootstrapServers());
        settings.put("batch.size", 256 << 10);
        producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    KafkaProducer<byte[], byte[]> producer() {
        return producer;
    }

    /** Sends the records below {@code end} that it has not sent yet. */
    void sendUntil(long end) {
        for (; next < end; next++) {
            long key = job.key(next);
            byte[] value = new byte[VALUE_BYTES];
            padding.nextBytes(value);
            ByteBuffer.wrap(value).putLong(next);
            byte[] keyBytes = ByteBuffer.allocate(Long.BYTES).putLong(key).array();
            producer.send(new ProducerRecord<>(topic, job.split(next, key), keyBytes, value), (sent, failure) -> {
                if (failure != null) {
                    TopicClient.fail(failure);
                }
            });
        }
    }

    /** Sends each record when it is due, for ever. */
    void followClock() throws InterruptedException {
        for (long startMicros = 0; ; Thread.sleep(1)) {
            startMicros = startMicros == 0 ? job.readClock() : startMicros;
            sendUntil(job.due(startMicros));
        }
    }
}
