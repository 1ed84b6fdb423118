package resurge;

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.MemberToRemove;
import org.apache.kafka.clients.admin.RemoveMembersFromConsumerGroupOptions;
import org.apache.kafka.common.errors.UnknownMemberIdException;
import org.apache.kafka.common.utils.internals.AppInfoParser;

/**
 * Starts the instances of a Kafka Streams application and a spare that holds standby tasks. When an
 * instance dies, it takes that one out of the group and aborts its transactions, so that the spare
 * waits for neither time-out.
 */
public final class StreamsLauncher {
    static final ObjectMapper JSON = new ObjectMapper().setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE);
    /** Long enough for the JIT compiler, in the job and in a spare. */
    static final int WARM_UP_SECONDS = 4;

    private final Job job;
    private final String workerOptions;
    private final String store;
    private final Map<String, String> settings;
    private final Admin admin;
    private final List<Process> instances = new ArrayList<>();

    private StreamsLauncher(Job job, String[] arguments) throws IOException {
        this.job = job;
        workerOptions = arguments[0];
        store = arguments[1];
        settings = JSON.readValue(arguments[2], new TypeReference<>() {});
        admin = Admin.create(Map.of("bootstrap.servers", job.topics().bootstrapServers(), "retry.backoff.ms", 10));
    }

    /** The arguments are an instance's JVM options, the kind of state store, and the settings as JSON. */
    public static void main(String[] arguments) {
        Harness.listen();
        try {
            Job job = JSON.treeToValue(JSON.readTree(Harness.nextLine()).get("job"), Job.class);
            String version = AppInfoParser.getVersion();
            Harness.say(JSON.writeValueAsString(Map.of(
                    "type", "hello", "protocol", 1, "version", version, "warm_up_s", WARM_UP_SECONDS, "takes_topics", true)));
            new StreamsLauncher(job, arguments).serve();
        } catch (Throwable failure) {
            fail(failure);
        }
    }

    static void fail(Throwable failure) {
        while (failure.getCause() != null) {
            failure = failure.getCause();
        }
        Harness.say(JSON.valueToTree(Map.of("type", "error", "message", failure.toString())).toString());
    }

    private void serve() throws Exception {
        int workers = Integer.parseInt(settings.get(StandbyAssignor.WORKERS));
        for (int worker = 0; worker < workers; worker++) {
            startInstance(false);
        }
        while (Harness.nextLine() != null) {
            if (instances.stream().filter(Process::isAlive).count() <= workers) {
                startInstance(true);
            }
            Harness.sayPrepared();
        }
    }

    /** Returns once the instance has joined the group. */
    private void startInstance(boolean isSpare) throws Exception {
        var command = new ArrayList<>(List.of(System.getProperty("java.home") + "/bin/java"));
        command.addAll(List.of(workerOptions.split(" ")));
        command.addAll(List.of("-cp", System.getProperty("java.class.path"), StreamsWorker.class.getName()));
        Process process = new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
        instances.add(process);
        var order = new StreamsWorker.Order(job, instances.size(), isSpare, store, settings);
        process.outputWriter().append(JSON.writeValueAsString(order)).append('\n').flush();
        var joined = new CompletableFuture<StreamsWorker.Ids>();
        new Thread(() -> watch(process, joined)).start();
        joined.get();
    }

    private void watch(Process process, CompletableFuture<StreamsWorker.Ids> joined) {
        try {
            for (String line; (line = process.inputReader().readLine()) != null; ) {
                var message = JSON.readTree(line);
                var ids = JSON.treeToValue(message.get("ids"), StreamsWorker.Ids.class);
                switch (message.get("type").asText()) {
                    case "joined" -> joined.complete(ids);
                    // This also has the admin client connected and its code loaded before the first fault.
                    case "closed" -> evict(ids);
                    default -> Harness.say(line);
                }
            }
            if (!joined.isDone()) {
                throw new IOException("an instance ended before it joined its group, with status " + process.waitFor());
            }
            Harness.sayRestarting();
            evict(joined.get());
        } catch (Exception failure) {
            fail(failure);
        }
    }

    private void evict(StreamsWorker.Ids ids) throws Exception {
        var members = ids.members().stream().map(MemberToRemove::new).toList();
        var removal = admin.removeMembersFromConsumerGroup(ids.group(), new RemoveMembersFromConsumerGroupOptions(members));
        admin.fenceProducers(ids.producers()).all().get();
        for (var member : members) {
            try {
                removal.memberResult(member).get();
            } catch (ExecutionException failure) {
                // Only under `pause` is a session so short that it can have timed out already.
                if (!(failure.getCause() instanceof UnknownMemberIdException && job.fault().equals("pause"))) {
                    throw failure;
                }
            }
        }
    }
}
