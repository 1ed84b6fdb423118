package resurge;

import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.JobStatus;
import org.apache.flink.client.deployment.StandaloneClusterId;
import org.apache.flink.client.program.rest.RestClusterClient;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.JobExecutionStatusEvent;
import org.apache.flink.core.execution.JobStatusChangedListener;
import org.apache.flink.core.execution.JobStatusChangedListenerFactory;
import org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint;
import org.apache.flink.runtime.taskexecutor.TaskExecutorResourceUtils;
import org.apache.flink.runtime.taskexecutor.TaskManagerRunner;
import org.apache.flink.runtime.util.EnvironmentInformation;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.PropertyNamingStrategies;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * Runs a JobManager, starts TaskManagers and submits the job. Flink then recovers by itself. Only a
 * rescale takes a new submission, from the latest checkpoint.
 */
public final class FailoverLauncher {
    private static final ObjectMapper JSON =
            new ObjectMapper().setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE);
    private static final String NAME = "failover";
    /** Long enough for the JIT compiler, in the job and in a spare. */
    private static final int WARM_UP_SECONDS = 4;
    private static final long POLL_MILLIS = 50;
    private static final CompletableFuture<Void> FAILED = new CompletableFuture<>();

    private final Job job;
    private final BiConsumer<StreamExecutionEnvironment, Job> plan;
    private final String workerOptions;
    private final Configuration settings;
    private final int workers;
    private final int slotsEach;
    private final List<Process> taskManagers = new ArrayList<>();
    private final RestClusterClient<StandaloneClusterId> client;

    private FailoverLauncher(
            Job job, BiConsumer<StreamExecutionEnvironment, Job> plan, String workerOptions, Configuration settings)
            throws Exception {
        this.job = job;
        this.plan = plan;
        this.workerOptions = workerOptions;
        this.settings = settings;
        workers = job.fault().equals("kill") ? 1 : 2;
        slotsEach = (job.splits() + workers - 1) / workers;
        settings.setString("taskmanager.numberOfTaskSlots", String.valueOf(slotsEach));
        settings.setString("jobmanager.rpc.port", freePort());
        settings.setString("rest.port", freePort());
        settings.setString("execution.job-status-changed-listeners", Listener.class.getName());
        startTaskManagers(workers);
        new StandaloneSessionClusterEntrypoint(settings).startCluster();
        client = new RestClusterClient<>(settings, StandaloneClusterId.getInstance());
    }

    /** The arguments are a TaskManager's JVM options, and then settings. */
    public static void main(String[] arguments) {
        run(arguments, FailoverJob::addTo);
    }

    /** {@code plan} adds a job's operators to an environment. */
    static void run(String[] arguments, BiConsumer<StreamExecutionEnvironment, Job> plan) {
        Harness.listen();
        try {
            Job job = JSON.treeToValue(JSON.readTree(Harness.nextLine()).get("job"), Job.class);
            String version = EnvironmentInformation.getVersion();
            Harness.say(JSON.writeValueAsString(Map.of(
                    "type", "hello", "protocol", 1, "version", version, "warm_up_s", WARM_UP_SECONDS, "takes_topics", true)));
            var settings = parse(Arrays.copyOfRange(arguments, 1, arguments.length));
            new FailoverLauncher(job, plan, arguments[0], settings).serve();
        } catch (Throwable failure) {
            fail(failure);
        }
    }

    private static void fail(Throwable failure) {
        while (failure.getCause() != null) {
            failure = failure.getCause();
        }
        Harness.say(JSON.valueToTree(Map.of("type", "error", "message", failure.toString())).toString());
    }

    private static Configuration parse(String[] pairs) {
        var settings = new Configuration();
        Arrays.stream(pairs).map(pair -> pair.split("=", 2)).forEach(pair -> settings.setString(pair[0], pair[1]));
        return settings;
    }

    private void serve() throws Exception {
        await(() -> client.getClusterOverview().get().getNumSlotsTotal() == workers * slotsEach);
        var first = new Configuration(settings);
        if (job.from() != job.to()) {
            first.setString("restart-strategy.type", "none");
        }
        JobID id = submit(NAME, job, job.from(), first);
        FAILED.thenRunAsync(() -> resubmit(id));
        await(() -> client.getClusterOverview().get().getNumSlotsTotal() - freeSlots() == job.from());
        while (Harness.nextLine() != null) {
            prepareSpare();
            Harness.sayPrepared();
        }
    }

    private JobID submit(String name, Job what, int parallelism, Configuration base) throws Exception {
        var own = new Configuration(base);
        own.setString("execution.checkpointing.dir", Path.of(what.stateDir()).toUri().toString());
        var environment = new StreamExecutionEnvironment(own);
        plan.accept(environment.setParallelism(parallelism), what);
        var graph = environment.getStreamGraph();
        graph.setJobName(name);
        return client.submitJob(graph.getJobGraph()).get();
    }

    private void resubmit(JobID ended) {
        try (var checkpoints = Files.list(Path.of(job.stateDir(), ended.toString()))) {
            Path latest = checkpoints
                    .filter(folder -> Files.exists(folder.resolve("_metadata")))
                    .max(Comparator.comparingLong(it -> Long.parseLong(it.getFileName().toString().substring(4))))
                    .orElseThrow();
            var restoring = new Configuration(settings);
            restoring.setString("execution.state-recovery.path", latest.toUri().toString());
            restoring.setString("execution.state-recovery.claim-mode", "CLAIM");
            submit(NAME, job, job.to(), restoring);
        } catch (Exception failure) {
            fail(failure);
        }
    }

    /** Starts a spare if there is none, and warms it with a job of the same kind. */
    private void prepareSpare() throws Exception {
        await(() -> {
            startTaskManagers(workers + 1);
            return client.getClusterOverview().get().getNumSlotsTotal() == (workers + 1) * slotsEach;
        });
        int slots = freeSlots();
        Path folder = Files.createTempDirectory("warm-up");
        Files.writeString(folder.resolve("clock"), String.valueOf(Harness.nowMicros()));
        try (var unheard = new DatagramSocket(0, InetAddress.getLoopbackAddress())) {
            ObjectNode copy = JSON.valueToTree(job);
            copy.put("preload", 0).put("splits", slots).put("keys", 10_000).putArray("key_bounds");
            copy.put("progress_port", unheard.getLocalPort()).put("clock_file", folder + "/clock");
            copy.put("state_dir", folder + "/state").put("out_dir", folder + "/out");
            if (copy.get("topics") instanceof ObjectNode topics) {
                topics.put("input", job.topics().warmUpInput()).put("output", job.topics().warmUpOutput());
            }
            JobID id = submit("warm-up", JSON.treeToValue(copy, Job.class), slots, settings);
            Thread.sleep(WARM_UP_SECONDS * 1000L);
            client.cancel(id).get();
        }
        await(() -> freeSlots() >= slots);
    }

    private int freeSlots() throws Exception {
        return client.getClusterOverview().get().getNumSlotsAvailable();
    }

    private void startTaskManagers(int wanted) throws IOException {
        taskManagers.removeIf(process -> !process.isAlive());
        while (taskManagers.size() < wanted) {
            var command = new ArrayList<>(List.of(System.getProperty("java.home") + "/bin/java"));
            command.addAll(ManagementFactory.getRuntimeMXBean().getInputArguments());
            command.removeIf(option -> option.endsWith("GC"));
            command.addAll(List.of(workerOptions.split(" ")));
            command.addAll(List.of("-cp", System.getProperty("java.class.path"), Worker.class.getName()));
            settings.toMap().forEach((key, value) -> command.add(key + "=" + value));
            taskManagers.add(new ProcessBuilder(command)
                    .redirectOutput(ProcessBuilder.Redirect.DISCARD)
                    .redirectError(ProcessBuilder.Redirect.INHERIT)
                    .start());
        }
    }

    /** The harness has the time limit. */
    private static void await(Callable<Boolean> condition) throws Exception {
        while (!condition.call()) {
            Thread.sleep(POLL_MILLIS);
        }
    }

    private static String freePort() throws IOException {
        try (var socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            return String.valueOf(socket.getLocalPort());
        }
    }

    /** Flink makes this in the JobManager. */
    public static final class Listener implements JobStatusChangedListenerFactory {
        @Override
        public JobStatusChangedListener createListener(Context context) {
            return event -> {
                if (event instanceof JobExecutionStatusEvent change && change.jobName().equals(NAME)) {
                    if (change.newStatus() == JobStatus.RESTARTING || change.newStatus() == JobStatus.FAILING) {
                        Harness.sayRestarting();
                    } else if (change.newStatus() == JobStatus.FAILED) {
                        FAILED.complete(null);
                    }
                }
            };
        }
    }

    public static final class Worker {
        public static void main(String[] arguments) {
            TaskManagerRunner.runTaskManagerProcessSecurely(TaskExecutorResourceUtils.adjustForLocalExecution(parse(arguments)));
        }
    }
}
