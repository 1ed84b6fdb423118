package resurge;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.core.fs.FileSystem;
import org.apache.flink.core.fs.Path;
import org.apache.flink.core.plugin.PluginUtils;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.PropertyNamingStrategies;

/**
 * Serves the harness: a line of JSON in, a line of JSON out. Input ends when the harness does, however
 * that happens; the driver then cancels its jobs, deletes its checkpoints and exits.
 */
public final class Driver {
    private static final ObjectMapper JSON =
            new ObjectMapper().setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE);
    private static final long QUIET_MILLIS = 100;
    private static final int QUIET_ATTEMPTS = 30;

    /**
     * The first line of input.
     *
     * @param jar the job's jar, to ship to an existing cluster; null to start a cluster here
     * @param jobPrefix begins the name of every job of this session
     * @param storage a folder that belongs to this session alone
     * @param sample one of the harness's records, of seed zero
     */
    record DriverConfig(Map<String, String> settings, String jar, String jobPrefix, String storage, byte[] sample) {}

    /** Every later line of input. */
    record JobRequest(Map<String, String> settings, JobSpec spec) {}

    private interface Work {
        Object run() throws Exception;
    }

    private final PrintStream replies = System.out;
    private final DriverConfig config;
    private volatile Cluster cluster;

    private Driver(DriverConfig config) {
        this.config = config;
    }

    public static void main(String[] arguments) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Driver driver = new Driver(JSON.readValue(input.readLine(), DriverConfig.class));
        System.setOut(System.err);
        driver.answer(driver::open);
        // Jobs run on another thread, so that this one notices at once when input ends.
        ExecutorService worker = Executors.newSingleThreadExecutor();
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String request = line;
            worker.execute(() -> driver.answer(() -> driver.runJob(JSON.readValue(request, JobRequest.class))));
        }
        int status = 0;
        try {
            driver.cleanUp();
        } catch (Exception failure) {
            System.err.println(describe(failure));
            status = 1;
        }
        Runtime.getRuntime().halt(status);
    }

    private Object open() throws Exception {
        Records.confirm(config.sample(), 0);
        Configuration settings = Configuration.fromMap(config.settings());
        // FLINK_CONF_DIR gives credentials and certificates, but nothing that could sway a figure.
        Configuration access = GlobalConfiguration.loadConfiguration();
        access.addAll(settings);
        FileSystem.initialize(access, PluginUtils.createPluginManagerFromRootFolder(access));
        Cluster opened = config.jar() == null
                ? Cluster.start(settings)
                : Cluster.connect(access, new Path(config.jar()));
        Cluster.Overview overview = opened.overview();
        cluster = opened;
        return overview;
    }

    private Object runJob(JobRequest request) throws Exception {
        Configuration settings = Configuration.fromMap(request.settings());
        if (request.spec().kind() == JobSpec.Kind.FILL) {
            return Jobs.fill(cluster, request.spec(), settings);
        }
        try {
            return switch (request.spec().kind()) {
                case SERIES -> Jobs.series(cluster, request.spec(), settings);
                case LEAK -> Jobs.leak(cluster, request.spec(), settings);
                case NEXMARK -> Nexmark.run(cluster, request.spec(), settings);
                default -> Jobs.run(cluster, request.spec(), settings);
            };
        } finally {
            cluster.cancelJobs(config.jobPrefix());
            settle();
        }
    }

    /** The next trial may be another engine's, so garbage collection and compilation must end first. */
    private static void settle() throws InterruptedException {
        System.gc();
        var compiler = ManagementFactory.getCompilationMXBean();
        long before = -1;
        for (int left = QUIET_ATTEMPTS; left > 0 && before != compiler.getTotalCompilationTime(); left--) {
            before = compiler.getTotalCompilationTime();
            Thread.sleep(QUIET_MILLIS);
        }
    }

    private void cleanUp() throws Exception {
        try {
            if (cluster != null) {
                cluster.refuseJobs();
                cluster.cancelJobs(config.jobPrefix());
            }
        } finally {
            Path storage = new Path(config.storage());
            storage.getFileSystem().delete(storage, true);
        }
    }

    private void answer(Work work) {
        Map<String, Object> reply;
        try {
            reply = Map.of("Ok", work.run());
        } catch (Throwable failure) {
            reply = Map.of("Err", describe(failure));
        }
        replies.println(JSON.valueToTree(reply).toString());
    }

    /** The innermost cause says what went wrong; a REST error carries it inside a stack trace. */
    private static String describe(Throwable failure) {
        Throwable cause = failure;
        while (cause.getCause() != null) {
            cause = cause.getCause();
        }
        String text = cause.toString();
        String marker = "Caused by: ";
        int innermost = text.lastIndexOf(marker);
        return text.substring(innermost < 0 ? 0 : innermost + marker.length()).lines().findFirst().orElse(text);
    }
}
