package resurge;

import com.sun.management.OperatingSystemMXBean;
import java.io.File;
import java.lang.management.ManagementFactory;
import java.lang.management.MemoryType;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import org.apache.flink.api.common.JobExecutionResult;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.CheckpointType;
import org.apache.flink.core.fs.Path;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.jobmaster.JobResult;
import org.apache.flink.runtime.rest.messages.checkpoints.CheckpointStatistics;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import resurge.Board.Column;

/** Builds the job (source, key by, audit), runs it, and gathers what its tasks saw. */
final class Jobs {
    /** Flink refuses a checkpoint until it is ready for one, and each refusal costs it a little. */
    private static final long ASK_EVERY_MILLIS = 20;

    private Jobs() {}

    record Filled(String checkpoint, long restoredRecords) {}

    record Taken(long nanos, long writtenBytes, long stateBytes, long storeBytes) {}

    record Series(String lastCheckpoint, List<Taken> checkpoints, long longestGapNanos) {}

    record Finished(
            long submittedAt,
            Map<String, long[]> board,
            List<long[]> waits,
            long cpuNanos,
            Long firstCheckpointBytes) {}

    record Churned(Finished finished, List<Long> heapBytes, long workingNanos) {}

    /** Builds up a backlog and checkpoints it. The job runs on, for the harness to kill. */
    static Filled fill(Cluster cluster, Workload workload, Configuration settings) throws Exception {
        Conductor conductor = Conductor.join(workload);
        JobID job = cluster.submit(build(workload, settings)).get();
        CompletableFuture<JobResult> result = cluster.client.requestJobResult(job);
        await(result, () -> conductor.board.sum(Column.FED) >= workload.savedRecords());
        conductor.held = false;
        String path = cluster.completed(job, checkpoint(cluster, job, result)).getExternalPath();
        long processed = conductor.board.sum(Column.PROCESSED_AT_SNAPSHOT);
        return new Filled(path, conductor.board.sum(Column.FED_AT_SNAPSHOT) - processed);
    }

    /** The job runs on, for the driver to cancel. */
    static Series series(Cluster cluster, Workload workload, Configuration settings) throws Exception {
        Conductor conductor = Conductor.join(workload);
        try {
            JobID job = cluster.submit(build(workload, settings)).get();
            CompletableFuture<JobResult> result = cluster.client.requestJobResult(job);
            await(result, conductor.board::allOpen);
            List<Taken> taken = new ArrayList<>();
            String path = null;
            for (int done = 0; done < workload.checkpoints(); done++) {
                conductor.limit = workload.keys() + done * workload.changedRecords();
                // A throttled consumer is meant to have a queue, so it is not waited for.
                Column progress = conductor.throttled ? Column.FED : Column.STREAMED;
                await(result, () -> conductor.board.sum(progress) >= conductor.limit);
                conductor.throttled = workload.throttle() > 0;
                long began = Clock.now();
                long id = checkpoint(cluster, job, result);
                long nanos = Clock.now() - began;
                var it = cluster.completed(job, id);
                path = it.getExternalPath();
                long stored = bytesUnder(new File(new Path(path).getParent().getPath()));
                taken.add(new Taken(nanos, it.getCheckpointedSize(), it.getStateSize(), stored));
            }
            return new Series(path, taken, conductor.board.max(Column.LONGEST_GAP));
        } finally {
            conductor.leave();
        }
    }

    /** Lets the job finish splits step by step, and reads the live heap after each. */
    static Churned churn(Cluster cluster, Workload workload, Configuration settings) throws Exception {
        Conductor conductor = Conductor.join(workload);
        try {
            long submittedAt = Clock.now();
            JobID job = cluster.submit(build(workload, settings)).get();
            CompletableFuture<JobResult> result = cluster.client.requestJobResult(job);
            await(result, conductor.board::allOpen);
            List<Long> heapBytes = new ArrayList<>();
            long workingNanos = 0;
            for (long splits : workload.steps()) {
                long began = Clock.now();
                conductor.limit = splits;
                await(result, () -> conductor.board.sum(Column.PROCESSED) >= splits * workload.lapRecords());
                workingNanos += Clock.now() - began;
                checkpoint(cluster, job, result);
                System.gc();
                heapBytes.add(ManagementFactory.getMemoryPoolMXBeans().stream()
                        .filter(pool -> pool.getType() == MemoryType.HEAP)
                        .mapToLong(pool -> pool.getCollectionUsage().getUsed())
                        .sum());
            }
            conductor.stopped = true;
            outcome(result);
            var finished = new Finished(submittedAt, conductor.board.byColumn(), List.of(), 0, null);
            return new Churned(finished, heapBytes, workingNanos);
        } finally {
            conductor.leave();
        }
    }

    static Finished run(Cluster cluster, Workload workload, Configuration settings) throws Exception {
        JobGraph graph = build(workload, settings);
        boolean restores = workload.kind() == Workload.Kind.RESTORE;
        long cpuBefore = cpuNanos();
        long submittedAt = Clock.now();
        JobID job = cluster.submit(graph).get();
        CompletableFuture<JobResult> result = cluster.client.requestJobResult(job);
        if (restores) {
            insistOnCheckpoint(cluster, job, result);
        }
        JobExecutionResult outcome = outcome(result);
        long cpuNanos = cpuNanos() - cpuBefore;

        Board board = new Board(workload.parallelism());
        outcome.<List<long[][]>>getAccumulatorResult(Auditor.BOARDS).forEach(board::absorb);
        CheckpointStatistics first =
                restores ? cluster.statistics(job, board.max(Column.FIRST_CHECKPOINT_ID)) : null;
        return new Finished(
                submittedAt,
                board.byColumn(),
                outcome.getAccumulatorResult(Auditor.WAITS),
                cpuNanos,
                first == null ? null : first.getCheckpointedSize());
    }

    private static JobGraph build(Workload workload, Configuration settings) {
        var environment = new StreamExecutionEnvironment(settings);
        environment.setParallelism(workload.parallelism());
        // With event time, so that Flink tracks each split as it does in most real jobs.
        WatermarkStrategy<byte[]> watermarks = workload.kind() == Workload.Kind.LEAK
                ? WatermarkStrategy.forMonotonousTimestamps()
                : WatermarkStrategy.noWatermarks();
        environment
                .fromSource(
                        new RecordSource(workload),
                        watermarks,
                        "records",
                        PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO)
                .uid("records")
                .keyBy(Records::key, Types.INT)
                .transform("audit", Types.VOID, new Auditor(workload))
                .uid("audit");
        var graph = environment.getStreamGraph();
        graph.setJobName(workload.name());
        return graph.getJobGraph();
    }

    /** The checkpoint's id; null if the job ended first. */
    private static Long insistOnCheckpoint(Cluster cluster, JobID job, CompletableFuture<JobResult> end)
            throws Exception {
        while (!end.isDone()) {
            CompletableFuture<Long> taken = cluster.client
                    .triggerCheckpoint(job, CheckpointType.CONFIGURED)
                    .exceptionally(refusal -> null);
            CompletableFuture.anyOf(taken, end).get();
            Long id = taken.getNow(null);
            if (id != null) {
                return id;
            }
            Thread.sleep(ASK_EVERY_MILLIS);
        }
        return null;
    }

    private static long checkpoint(Cluster cluster, JobID job, CompletableFuture<JobResult> end)
            throws Exception {
        Long id = insistOnCheckpoint(cluster, job, end);
        await(end, () -> id != null);
        return id;
    }

    /** Throws the job's own failure if it ends first. */
    private static void await(CompletableFuture<JobResult> end, BooleanSupplier reached) throws Exception {
        while (!reached.getAsBoolean()) {
            if (end.isDone()) {
                outcome(end);
                throw new IllegalStateException("the job ended early");
            }
            Thread.sleep(ASK_EVERY_MILLIS);
        }
    }

    static JobExecutionResult outcome(CompletableFuture<JobResult> result) throws Exception {
        return result.get().toJobExecutionResult(Jobs.class.getClassLoader());
    }

    /** Files that vanish meanwhile count as empty. */
    private static long bytesUnder(File file) {
        File[] entries = file.listFiles();
        return entries == null ? file.length() : Arrays.stream(entries).mapToLong(Jobs::bytesUnder).sum();
    }

    static long cpuNanos() {
        return ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class).getProcessCpuTime();
    }
}
