import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.IsolationLevel;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Kafka's own clients for the checks, in one JVM. Each line of input is a command and a topic, and
 * gets one line in answer: {@code ok} with any result, or {@code error} with the cause.
 */
public class KafkaTool {
  private final String broker;
  private final Admin admin;
  private final KafkaProducer<String, String> plain;
  private final KafkaProducer<String, String> transactional;

  KafkaTool(String broker) {
    this.broker = broker;
    admin = Admin.create(settings());
    // Without a long cache of metadata, they soon see partitions that were added.
    plain = producer("metadata.max.age.ms", "200");
    transactional = producer("metadata.max.age.ms", "200", "transactional.id", "kafka-tool");
    transactional.initTransactions();
  }

  public static void main(String[] arguments) throws Exception {
    var tool = new KafkaTool(arguments[0]);
    var commands = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = commands.readLine()) != null; ) {
      var words = List.of(line.split("\t"));
      try {
        System.out.println("ok " + tool.run(words.get(0), words.get(1), words.subList(2, words.size())));
      } catch (Exception error) {
        System.out.println("error " + error.toString().replace('\n', ' '));
      }
    }
    System.exit(0);
  }

  private Object run(String command, String topic, List<String> words) throws Exception {
    switch (command) {
      case "create" -> {
        var settings = new HashMap<String, String>();
        words.stream().skip(1).map(it -> it.split("=")).forEach(it -> settings.put(it[0], it[1]));
        var created = new NewTopic(topic, Integer.parseInt(words.get(0)), (short) 1).configs(settings);
        admin.createTopics(List.of(created)).all().get();
      }
      case "delete" -> {
        // By its id, since a client's next use may create a topic of that name.
        var id = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).topicId();
        admin.deleteTopics(List.of(topic)).all().get();
        await(() -> admin.listTopics().listings().get().stream().noneMatch(it -> it.topicId().equals(id)));
      }
      case "grow" -> {
        var count = NewPartitions.increaseTo(Integer.parseInt(words.get(0)));
        admin.createPartitions(Map.of(topic, count)).all().get();
      }
      case "configure" -> {
        var change = new AlterConfigOp(new ConfigEntry(words.get(0), words.get(1)), AlterConfigOp.OpType.SET);
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all().get();
        await(() -> {
          var settings = admin.describeConfigs(List.of(resource)).all().get().get(resource);
          return words.get(1).equals(settings.get(words.get(0)).value());
        });
      }
      case "trim" -> {
        var before = RecordsToDelete.beforeOffset(Long.parseLong(words.get(0)));
        admin.deleteRecords(Map.of(new TopicPartition(topic, 0), before)).all().get();
      }
      case "write" -> write(topic, Path.of(words.get(0)), words.get(1));
      case "abort" -> transactional.abortTransaction();
      case "read" -> read(topic, Path.of(words.get(0)), words.get(1));
      case "ends" -> {
        return ends(topic, words.get(0)).values();
      }
      case "group" -> {
        var offsets = admin.listConsumerGroupOffsets(words.get(0)).partitionsToOffsetAndMetadata().get();
        return partitions(topic).stream().map(it -> offsets.get(it) == null ? -1 : offsets.get(it).offset()).toList();
      }
      default -> throw new IllegalArgumentException(command);
    }
    return "null";
  }

  /** The controller confirms a change before the broker has applied it. */
  private static void await(Callable<Boolean> isApplied) throws Exception {
    for (int tries = 0; !isApplied.call(); tries++) {
      if (tries == 6_000) {
        throw new IllegalStateException("the broker has not applied the change");
      }
      Thread.sleep(20);
    }
  }

  /** Each line has a partition, a timestamp, a key and a value. An empty one is null. */
  private void write(String topic, Path file, String ending) throws Exception {
    var producer = ending.equals("plain") ? plain : transactional;
    if (producer == transactional) {
      producer.beginTransaction();
    }
    var sent = new ArrayList<java.util.concurrent.Future<?>>();
    for (var line : Files.readAllLines(file)) {
      var fields = Arrays.stream(line.split("\t", -1)).map(it -> it.isEmpty() ? null : it).toArray(String[]::new);
      var timestamp = fields[1] == null ? null : Long.valueOf(fields[1]);
      sent.add(producer.send(new ProducerRecord<>(topic, Integer.valueOf(fields[0]), timestamp, fields[2], fields[3])));
    }
    producer.flush();
    for (var result : sent) {
      result.get();
    }
    if (ending.equals("commit")) {
      producer.commitTransaction();
    } else if (ending.equals("abort")) {
      producer.abortTransaction();
    }
  }

  /** Writes a line for each record up to the topic's present end: its partition, key and value. */
  private void read(String topic, Path file, String isolation) throws Exception {
    var ends = ends(topic, isolation);
    var settings = settings("isolation.level", isolation, "fetch.max.wait.ms", "10", "max.poll.records", "10000");
    try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        var lines = new PrintWriter(file.toFile())) {
      consumer.assign(ends.keySet());
      consumer.seekToBeginning(ends.keySet());
      while (ends.keySet().stream().anyMatch(it -> consumer.position(it) < ends.get(it))) {
        for (var record : consumer.poll(Duration.ofMillis(20))) {
          lines.println(record.partition() + "\t" + record.key() + "\t" + record.value());
        }
      }
    }
  }

  private Map<TopicPartition, Long> ends(String topic, String isolation) throws Exception {
    var partitions = partitions(topic);
    var wanted = partitions.stream().collect(Collectors.toMap(it -> it, it -> OffsetSpec.latest()));
    var options = new ListOffsetsOptions(IsolationLevel.valueOf(isolation.toUpperCase()));
    var found = admin.listOffsets(wanted, options).all().get();
    var ends = new LinkedHashMap<TopicPartition, Long>();
    partitions.forEach(it -> ends.put(it, found.get(it).offset()));
    return ends;
  }

  private List<TopicPartition> partitions(String topic) throws Exception {
    var described = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
    return described.partitions().stream().map(it -> new TopicPartition(topic, it.partition())).toList();
  }

  private KafkaProducer<String, String> producer(String... pairs) {
    return new KafkaProducer<>(settings(pairs), new StringSerializer(), new StringSerializer());
  }

  private Map<String, Object> settings(String... pairs) {
    var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", broker));
    for (int index = 0; index < pairs.length; index += 2) {
      settings.put(pairs[index], pairs[index + 1]);
    }
    return settings;
  }
}
