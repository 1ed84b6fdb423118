package resurge;

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import org.apache.logging.log4j.Level;
import org.apache.logging.log4j.core.config.Configurator;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.function.FlatMapGroupsWithStateFunction;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerExecutorRemoved;
import org.apache.spark.sql.Encoders;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.streaming.GroupState;
import org.apache.spark.sql.streaming.GroupStateTimeout;
import org.apache.spark.sql.streaming.OutputMode;
import org.apache.spark.sql.streaming.Trigger;
import org.apache.spark.util.TaskCompletionListener;
import scala.Tuple2;

/** Runs Spark's driver, with a master and workers that start real executor processes, and replace them. */
public final class SparkLauncher {
    private static final ObjectMapper JSON =
            new ObjectMapper().setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE);
    private static final int WARM_UP_SECONDS = 15;
    private static final int EXECUTOR_MEBIBYTES = 2048;

    /** The arguments are this jar, and the settings as JSON. */
    public static void main(String[] arguments) {
        Harness.listen();
        try {
            Job job = JSON.treeToValue(JSON.readTree(Harness.nextLine()).get("job"), Job.class);
            if (!job.workload().equals("count") || job.from() != job.to()) {
                throw new UnsupportedOperationException("Spark runs only `count`, and cannot rescale its state");
            }
            String version = org.apache.spark.package$.MODULE$.SPARK_VERSION();
            Harness.say(JSON.writeValueAsString(
                    Map.of("type", "hello", "protocol", 1, "version", version, "warm_up_s", WARM_UP_SECONDS)));
            run(job, arguments[0], arguments[1]);
        } catch (Throwable failure) {
            fail(failure);
        }
    }

    private static void fail(Throwable failure) {
        Harness.say(JSON.valueToTree(Map.of("type", "error", "message", failure.toString())).toString());
    }

    private static void run(Job job, String jar, String settings) throws Exception {
        int executors = job.from() + (job.fault().equals("kill") ? job.from() : 1);
        var builder = SparkSession.builder()
                .master("local-cluster[" + executors + ",1," + EXECUTOR_MEBIBYTES + "]")
                .config("spark.log.level", "OFF")
                .config("spark.executor.memory", EXECUTOR_MEBIBYTES + "m")
                .config("spark.executor.extraClassPath", jar)
                .config("spark.executor.extraJavaOptions", "-XX:+UseParallelGC -XX:-UsePerfData -Djava.io.tmpdir=.");
        JSON.readTree(settings).properties().forEach(it -> builder.config(it.getKey(), it.getValue().asText()));
        Configurator.setRootLevel(Level.OFF);
        SparkSession spark = builder.getOrCreate();
        spark.sparkContext().addSparkListener(new SparkListener() {
            @Override
            public void onExecutorRemoved(SparkListenerExecutorRemoved event) {
                Harness.sayRestarting();
            }
        });

        PacedTable.job = job;
        var query = spark.readStream()
                .format(PacedTable.class.getName())
                .load()
                .groupBy("key")
                .as(Encoders.LONG(), Encoders.tuple(Encoders.LONG(), Encoders.LONG()))
                .flatMapGroupsWithState(
                        new Count(job), OutputMode.Append(), Encoders.BINARY(), Encoders.STRING(), GroupStateTimeout.NoTimeout())
                .writeStream()
                .format("text")
                .option("checkpointLocation", job.stateDir())
                .trigger(Trigger.ProcessingTime(job.checkpointEveryMs()))
                .start(job.outDir());
        new Thread(() -> {
                    try {
                        query.awaitTermination();
                    } catch (Exception failure) {
                        fail(failure);
                    }
                })
                .start();
        while (Harness.nextLine() != null) {
            // The driver counts as one.
            while (spark.sparkContext().statusTracker().getExecutorInfos().length <= executors) {
                Thread.sleep(100);
            }
            Harness.sayPrepared();
        }
    }

    /** Each task has a copy. It gets its batch sorted by key, so only at its end can it say how far it has come. */
    private static final class Count implements FlatMapGroupsWithStateFunction<Long, Tuple2<Long, Long>, byte[], String> {
        private static final long serialVersionUID = 1;

        private final Job job;
        private transient Reporter reporter;
        private transient long records;
        private transient long next;

        Count(Job job) {
            this.job = job;
        }

        @Override
        public Iterator<String> call(Long key, Iterator<Tuple2<Long, Long>> group, GroupState<byte[]> state) throws IOException {
            byte[] value = state.exists() ? state.get().clone() : job.newState(key);
            List<String> lines = new ArrayList<>();
            while (group.hasNext()) {
                long number = group.next()._1();
                lines.add(Job.count(value, number));
                next = Math.max(next, number + 1);
                records++;
            }
            state.update(value);
            if (reporter == null) {
                reporter = new Reporter(job, job.splits(), TaskContext.getPartitionId(), job.from(), 0);
                reporter.send(0, null);
                TaskContext.get().addTaskCompletionListener((TaskCompletionListener) this::finish);
            }
            return lines.iterator();
        }

        private void finish(TaskContext task) {
            try (Reporter own = reporter) {
                own.send(records, task.isFailed() ? null : next);
            } catch (IOException failure) {
                throw new UncheckedIOException(failure);
            }
        }
    }
}
