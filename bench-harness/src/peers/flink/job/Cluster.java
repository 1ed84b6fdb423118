package resurge;

import java.net.URI;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.JobID;
import org.apache.flink.client.program.ClusterClient;
import org.apache.flink.client.program.MiniClusterClient;
import org.apache.flink.client.program.rest.RestClusterClient;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.RestOptions;
import org.apache.flink.configuration.TaskManagerOptions;
import org.apache.flink.core.fs.Path;
import org.apache.flink.runtime.client.JobStatusMessage;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.runtime.rest.messages.EmptyRequestBody;
import org.apache.flink.runtime.rest.messages.checkpoints.CheckpointIdPathParameter;
import org.apache.flink.runtime.rest.messages.checkpoints.CheckpointMessageParameters;
import org.apache.flink.runtime.rest.messages.checkpoints.CheckpointStatisticDetailsHeaders;
import org.apache.flink.runtime.rest.messages.checkpoints.CheckpointStatistics;
import org.apache.flink.runtime.rest.messages.checkpoints.CheckpointStatistics.CompletedCheckpointStatistics;

/** Where jobs run: a cluster inside this JVM, or an existing one behind its REST API. */
final class Cluster {
    private static final long CANCEL_SECONDS = 15;

    final ClusterClient<?> client;
    private final RestClusterClient<String> rest;
    /** Null for a cluster inside this JVM, where classes from the class path stay compiled from job to job. */
    private final Path jarToShip;
    private CompletableFuture<JobID> lastSubmission = CompletableFuture.completedFuture(null);
    private boolean closing;

    private Cluster(ClusterClient<?> client, RestClusterClient<String> rest, Path jarToShip) {
        this.client = client;
        this.rest = rest;
        this.jarToShip = jarToShip;
    }

    static Cluster start(Configuration settings) throws Exception {
        MiniCluster cluster = new MiniCluster(new MiniClusterConfiguration.Builder()
                .setConfiguration(settings)
                .setNumTaskManagers(1)
                .setNumSlotsPerTaskManager(settings.get(TaskManagerOptions.NUM_TASK_SLOTS))
                .build());
        cluster.start();
        URI address = cluster.getRestAddress().get();
        Configuration client = new Configuration(settings)
                .set(RestOptions.ADDRESS, address.getHost())
                .set(RestOptions.PORT, address.getPort());
        RestClusterClient<String> rest = new RestClusterClient<>(client, "resurge");
        return new Cluster(new MiniClusterClient(settings, cluster), rest, null);
    }

    static Cluster connect(Configuration settings, Path jar) throws Exception {
        RestClusterClient<String> rest = new RestClusterClient<>(settings, "resurge");
        return new Cluster(rest, rest, jar);
    }

    record Overview(String version, int taskManagers, int freeSlots) {}

    Overview overview() throws Exception {
        var overview = rest.getClusterOverview().get();
        return new Overview(
                overview.getVersion(), overview.getNumTaskManagersConnected(), overview.getNumSlotsAvailable());
    }

    synchronized CompletableFuture<JobID> submit(JobGraph job) {
        if (closing) {
            throw new IllegalStateException("the harness has gone");
        }
        if (jarToShip != null) {
            job.addJar(jarToShip);
        }
        lastSubmission = client.submitJob(job);
        return lastSubmission;
    }

    /** Null once the cluster has dropped this checkpoint from its short history. */
    CheckpointStatistics statistics(JobID job, long checkpoint) throws Exception {
        CheckpointStatisticDetailsHeaders headers = CheckpointStatisticDetailsHeaders.getInstance();
        CheckpointMessageParameters parameters = headers.getUnresolvedMessageParameters();
        parameters.jobPathParameter.resolve(job);
        for (var parameter : parameters.getPathParameters()) {
            if (parameter instanceof CheckpointIdPathParameter id) {
                id.resolve(checkpoint);
            }
        }
        return rest.sendRequest(headers, parameters, EmptyRequestBody.getInstance())
                .exceptionally(forgotten -> null)
                .get();
    }

    /** Statistics follow a checkpoint's completion by a moment. */
    CompletedCheckpointStatistics completed(JobID job, long checkpoint) throws Exception {
        while (true) {
            if (statistics(job, checkpoint) instanceof CompletedCheckpointStatistics completed) {
                return completed;
            }
            Thread.sleep(10);
        }
    }

    /** Takes no more jobs, and lets one that is on its way arrive, so that it can be cancelled. */
    synchronized void refuseJobs() throws Exception {
        closing = true;
        lastSubmission.exceptionally(refused -> null).get(CANCEL_SECONDS, TimeUnit.SECONDS);
    }

    /** Ends the jobs whose names begin with this session's random prefix, and no others. */
    void cancelJobs(String prefix) throws Exception {
        List<CompletableFuture<?>> ends = new ArrayList<>();
        for (JobStatusMessage job : client.listJobs().get(CANCEL_SECONDS, TimeUnit.SECONDS)) {
            if (job.getJobName().startsWith(prefix) && !job.getJobState().isGloballyTerminalState()) {
                client.cancel(job.getJobId());
                ends.add(client.requestJobResult(job.getJobId()));
            }
        }
        for (CompletableFuture<?> end : ends) {
            end.get(CANCEL_SECONDS, TimeUnit.SECONDS);
        }
    }
}
