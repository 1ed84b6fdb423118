package resurge;

import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.ReduceFunction;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.serialization.SimpleStringEncoder;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.core.fs.Path;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.filesystem.bucketassigners.BasePathBucketAssigner;
import org.apache.flink.streaming.api.functions.sink.filesystem.rollingpolicies.OnCheckpointRollingPolicy;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.SlidingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;

/** The workloads of {@code failover}, by the same plans as in {@code failover/src/flows.rs}. */
final class FailoverJob {
    static final TypeInformation<Tuple2<Long, Long>> NUMBER_AND_KEY = Types.TUPLE(Types.LONG, Types.LONG);

    private static final Duration WINDOW = Duration.ofSeconds(10);
    private static final Duration SLIDE = Duration.ofSeconds(2);
    private static final long ROUND_EVENTS = 50;
    /** A key, and how many of its records are people and are not; or a key, a window's start and a count. */
    private static final TypeInformation<Tuple3<Long, Long, Long>> COUNTS = Types.TUPLE(Types.LONG, Types.LONG, Types.LONG);

    private FailoverJob() {}

    static void addTo(StreamExecutionEnvironment environment, Job job) {
        var records = environment
                .fromSource(new PacedSource(job), WatermarkStrategy.noWatermarks(), "records", NUMBER_AND_KEY)
                .keyBy(record -> record.f1, Types.LONG);
        DataStream<String> lines = switch (job.workload()) {
            case "count" -> records.map(new CountAsLine(job), Types.STRING);
            case "q5" -> hotItems(sides(records, job));
            default -> newSellers(sides(records, job));
        };
        lines.sinkTo(FileSink.forRowFormat(new Path(job.outDir()), new SimpleStringEncoder<String>())
                .withBucketAssigner(new BasePathBucketAssigner<>())
                .withRollingPolicy(OnCheckpointRollingPolicy.build())
                .build());
    }

    private abstract static class Reporting<T> extends RichMapFunction<Tuple2<Long, Long>, T> {
        private static final long serialVersionUID = 1;

        final Job job;
        private transient Reporter reporter;

        Reporting(Job job) {
            this.job = job;
        }

        @Override
        public void open(OpenContext context) throws Exception {
            var task = getRuntimeContext().getTaskInfo();
            reporter = new Reporter(
                    job, job.splits(), task.getIndexOfThisSubtask(), task.getNumberOfParallelSubtasks(), Harness.nowMicros());
        }

        void processed(Tuple2<Long, Long> record) throws IOException {
            reporter.processed(record.f0, job.split(record.f0, record.f1));
        }

        @Override
        public void close() {
            if (reporter != null) {
                reporter.close();
            }
        }
    }

    abstract static class Count<T> extends Reporting<T> {
        private static final long serialVersionUID = 1;

        private transient ValueState<byte[]> state;

        Count(Job job) {
            super(job);
        }

        @Override
        public void open(OpenContext context) throws Exception {
            super.open(context);
            state = getRuntimeContext().getState(new ValueStateDescriptor<>("count", byte[].class));
        }

        String count(Tuple2<Long, Long> record) throws Exception {
            byte[] value = state.value();
            value = value == null ? job.newState(record.f1) : value;
            String line = Job.count(value, record.f0);
            state.update(value);
            processed(record);
            return line;
        }
    }

    private static final class CountAsLine extends Count<String> {
        private static final long serialVersionUID = 1;

        CountAsLine(Job job) {
            super(job);
        }

        @Override
        public String map(Tuple2<Long, Long> record) throws Exception {
            return count(record);
        }
    }

    private static final class Side extends Reporting<Tuple3<Long, Long, Long>> {
        private static final long serialVersionUID = 1;

        Side(Job job) {
            super(job);
        }

        @Override
        public Tuple3<Long, Long, Long> map(Tuple2<Long, Long> record) throws Exception {
            processed(record);
            long people = record.f0 % ROUND_EVENTS == 0 ? 1 : 0;
            return Tuple3.of(record.f1, people, 1 - people);
        }
    }

    /** The records stay with their keys' owners, so the first window needs no second exchange. */
    private static KeyedStream<Tuple3<Long, Long, Long>, Long> sides(DataStream<Tuple2<Long, Long>> records, Job job) {
        return DataStreamUtils.reinterpretAsKeyedStream(records.map(new Side(job), COUNTS), it -> it.f0, Types.LONG);
    }

    private static ReduceFunction<Tuple3<Long, Long, Long>> sum() {
        return (sum, more) -> Tuple3.of(sum.f0, sum.f1 + more.f1, sum.f2 + more.f2);
    }

    private static DataStream<String> newSellers(KeyedStream<Tuple3<Long, Long, Long>, Long> sides) {
        WindowFunction<Tuple3<Long, Long, Long>, String, Long, TimeWindow> row = (id, window, sums, out) -> {
            var sum = sums.iterator().next();
            if (sum.f1 > 0 && sum.f2 > 0) {
                out.collect(window.getStart() + "," + id);
            }
        };
        return sides.window(TumblingEventTimeWindows.of(WINDOW)).reduce(sum(), row, Types.STRING);
    }

    private static DataStream<String> hotItems(KeyedStream<Tuple3<Long, Long, Long>, Long> bids) {
        WindowFunction<Tuple3<Long, Long, Long>, Tuple3<Long, Long, Long>, Long, TimeWindow> withStart =
                (auction, window, sums, out) -> out.collect(Tuple3.of(auction, window.getStart(), sums.iterator().next().f2));
        WindowFunction<Tuple3<Long, Long, Long>, String, Long, TimeWindow> most = (start, window, counts, out) -> {
            List<Tuple3<Long, Long, Long>> top = new ArrayList<>();
            for (var count : counts) {
                if (!top.isEmpty() && count.f2 > top.get(0).f2) {
                    top.clear();
                }
                if (top.isEmpty() || count.f2.equals(top.get(0).f2)) {
                    top.add(count);
                }
            }
            top.forEach(count -> out.collect(start + "," + count.f0 + "," + count.f2));
        };
        return bids.window(TumblingEventTimeWindows.of(SLIDE))
                .reduce(sum())
                .keyBy(pane -> pane.f0, Types.LONG)
                .window(SlidingEventTimeWindows.of(WINDOW, SLIDE))
                .reduce(sum(), withStart, COUNTS)
                .keyBy(count -> count.f1, Types.LONG)
                .window(TumblingEventTimeWindows.of(SLIDE))
                .apply(most, Types.STRING);
    }
}
