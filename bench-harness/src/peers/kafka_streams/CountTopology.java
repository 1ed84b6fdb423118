package resurge;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** The workload {@code count}. The input is partitioned by key, so it needs no repartition topic. */
final class CountTopology {
    private static final String STORE = "counts";

    private CountTopology() {}

    static Topology of(Job job, String storeKind, boolean isCached) {
        var supplier = switch (storeKind) {
            // The LRU map is the one store that hashes its keys. With room for all, it evicts none.
            case "hash-map" -> Stores.lruMap(STORE, Math.toIntExact(job.keys()));
            case "tree-map" -> Stores.inMemoryKeyValueStore(STORE);
            default -> Stores.persistentKeyValueStore(STORE);
        };
        var bytes = Serdes.ByteArray();
        var store = Stores.keyValueStoreBuilder(supplier, bytes, bytes);
        return new Topology()
                .addSource("records", bytes.deserializer(), bytes.deserializer(), job.topics().input())
                .addProcessor("count", () -> new Count(job), "records")
                .addStateStore(isCached ? store.withCachingEnabled() : store, "count")
                .addSink("lines", job.topics().output(), bytes.serializer(), bytes.serializer(), "count");
    }

    private static final class Count implements Processor<byte[], byte[], byte[], byte[]> {
        private final Job job;
        private ProcessorContext<byte[], byte[]> context;
        private KeyValueStore<byte[], byte[]> counts;
        private Reporter reporter;

        Count(Job job) {
            this.job = job;
        }

        @Override
        public void init(ProcessorContext<byte[], byte[]> context) {
            this.context = context;
            counts = context.getStateStore(STORE);
            try {
                reporter = new Reporter(job, 1, context.taskId().partition(), job.splits(), Harness.nowMicros());
            } catch (IOException failure) {
                throw new UncheckedIOException(failure);
            }
        }

        @Override
        public void process(Record<byte[], byte[]> record) {
            long number = ByteBuffer.wrap(record.value()).getLong();
            byte[] state = counts.get(record.key());
            state = state == null ? job.newState(ByteBuffer.wrap(record.key()).getLong()) : state;
            String line = Job.count(state, number);
            counts.put(record.key(), state);
            context.forward(record.withValue(line.getBytes(StandardCharsets.US_ASCII)));
            try {
                reporter.processed(number, 0);
            } catch (IOException failure) {
                throw new UncheckedIOException(failure);
            }
        }

        @Override
        public void close() {
            if (reporter != null) {
                reporter.close();
            }
        }
    }
}
