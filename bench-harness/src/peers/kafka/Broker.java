package resurge;

import java.io.OutputStream;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import kafka.tools.StorageTool;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.utils.Time;

/** A new broker that says when it is ready, and ends when its input closes. */
public final class Broker {
    private Broker() {}

    /** The argument is the file of its settings. */
    public static void main(String[] arguments) {
        Harness.listen();
        try (var file = Files.newBufferedReader(Path.of(arguments[0]))) {
            var settings = new Properties();
            settings.load(file);
            String[] format = {"format", "--config", arguments[0], "--cluster-id", Uuid.randomUuid().toString()};
            StorageTool.execute(format, new PrintStream(OutputStream.nullOutputStream()));
            new KafkaRaftServer(KafkaConfig.fromProps(settings, false), Time.SYSTEM).startup();
            Harness.say("ready");
        } catch (Throwable failure) {
            Harness.say(failure.toString());
        }
    }
}
