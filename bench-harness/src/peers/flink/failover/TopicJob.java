package resurge;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Properties;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;

/** The workload {@code count} from topic to topic, through Flink's Kafka connector. */
public final class TopicJob {
    private TopicJob() {}

    /** The connector's settings are the system properties {@code consumer.*}, {@code producer.*} and {@code sink.naming}. */
    public static void main(String[] arguments) {
        FailoverLauncher.run(arguments, TopicJob::addTo);
    }

    private static void addTo(StreamExecutionEnvironment environment, Job job) {
        String output = job.topics().output();
        var source = KafkaSource.<Tuple2<Long, Long>>builder()
                .setBootstrapServers(job.topics().bootstrapServers())
                .setTopics(job.topics().input())
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setDeserializer(new NumberAndKey())
                .setProperties(settings("consumer."))
                .build();
        var serializer = KafkaRecordSerializationSchema.builder()
                .setTopic(output)
                .setKeySerializationSchema(new KeyBytes())
                .setValueSerializationSchema(new LineBytes())
                .build();
        var sink = KafkaSink.<Tuple2<Long, String>>builder()
                .setBootstrapServers(job.topics().bootstrapServers())
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionNamingStrategy(TransactionNamingStrategy.valueOf(System.getProperty("sink.naming")))
                .setTransactionalIdPrefix(output)
                .setKafkaProducerConfig(settings("producer."))
                .setRecordSerializer(serializer)
                .build();
        environment
                .fromSource(source, WatermarkStrategy.noWatermarks(), "records")
                .keyBy(record -> record.f1, Types.LONG)
                .map(new CountWithKey(job), Types.<Tuple2<Long, String>>TUPLE(Types.LONG, Types.STRING))
                .sinkTo(sink);
    }

    private static Properties settings(String prefix) {
        var settings = new Properties();
        for (String name : System.getProperties().stringPropertyNames()) {
            if (name.startsWith(prefix)) {
                settings.setProperty(name.substring(prefix.length()), System.getProperty(name));
            }
        }
        return settings;
    }

    private static final class NumberAndKey implements KafkaRecordDeserializationSchema<Tuple2<Long, Long>> {
        private static final long serialVersionUID = 1;

        private final Tuple2<Long, Long> reused = new Tuple2<>();

        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<Tuple2<Long, Long>> out) {
            reused.setFields(ByteBuffer.wrap(record.value()).getLong(), ByteBuffer.wrap(record.key()).getLong());
            out.collect(reused);
        }

        @Override
        public TypeInformation<Tuple2<Long, Long>> getProducedType() {
            return FailoverJob.NUMBER_AND_KEY;
        }
    }

    private static final class KeyBytes implements SerializationSchema<Tuple2<Long, String>> {
        private static final long serialVersionUID = 1;

        @Override
        public byte[] serialize(Tuple2<Long, String> line) {
            return ByteBuffer.allocate(Long.BYTES).putLong(line.f0).array();
        }
    }

    private static final class LineBytes implements SerializationSchema<Tuple2<Long, String>> {
        private static final long serialVersionUID = 1;

        @Override
        public byte[] serialize(Tuple2<Long, String> line) {
            return line.f1.getBytes(StandardCharsets.US_ASCII);
        }
    }

    private static final class CountWithKey extends FailoverJob.Count<Tuple2<Long, String>> {
        private static final long serialVersionUID = 1;

        private final Tuple2<Long, String> reused = new Tuple2<>();

        CountWithKey(Job job) {
            super(job);
        }

        @Override
        public Tuple2<Long, String> map(Tuple2<Long, Long> record) throws Exception {
            reused.setFields(record.f1, count(record));
            return reused;
        }
    }
}
