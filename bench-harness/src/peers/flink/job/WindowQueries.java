package resurge;

import static resurge.Digest.hash;
import static resurge.Digest.text;
import static resurge.Digest.then;

import java.io.Serializable;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.ReduceFunction;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.api.java.tuple.Tuple4;
import org.apache.flink.api.java.tuple.Tuple5;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.WindowedStream;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.EventTimeSessionWindows;
import org.apache.flink.streaming.api.windowing.assigners.SlidingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;
import resurge.Events.Bid;
import resurge.Events.Event;
import resurge.Nexmark.Select;

/**
 * The Nexmark queries with windows, by the same plans as in {@code nexmark/queries}. Every window
 * aggregates as its records come. Flink carries their times beside them.
 */
final class WindowQueries {
    private static final Duration SIZE = Duration.ofSeconds(10);
    private static final Duration SLIDE = Duration.ofSeconds(2);
    /** Flink merges sessions that merely touch, so the gap is a millisecond shorter here, and so is each window. */
    private static final Duration GAP = Duration.ofSeconds(10).minusMillis(1);

    private static final long SHARDS = 256;

    private WindowQueries() {}

    private interface Score<T> extends Serializable {
        long of(T item);
    }

    static void hotItems(DataStream<Event> events) {
        var auctions = events.flatMap(new Select<Long>() {
            @Override
            public void flatMap(Event event, Collector<Long> out) {
                if (event.bid != null) {
                    out.collect(event.bid.auction);
                }
            }
        });
        DataStream<Tuple2<Long, Long>> panes = auctions.keyBy(auction -> auction, Types.LONG)
                .window(TumblingEventTimeWindows.of(SLIDE))
                .aggregate(new Sum<Long>(bid -> 1), new WindowFunction<Long, Tuple2<Long, Long>, Long, TimeWindow>() {
                    @Override
                    public void apply(
                            Long auction, TimeWindow pane, Iterable<Long> count, Collector<Tuple2<Long, Long>> out) {
                        out.collect(Tuple2.of(auction, count.iterator().next()));
                    }
                });
        DataStream<Tuple3<Long, Long, Long>> counts = panes.keyBy(pane -> pane.f0, Types.LONG)
                .window(SlidingEventTimeWindows.of(SIZE, SLIDE))
                .aggregate(
                        new Sum<Tuple2<Long, Long>>(pane -> pane.f1),
                        new WindowFunction<Long, Tuple3<Long, Long, Long>, Long, TimeWindow>() {
                            @Override
                            public void apply(
                                    Long auction,
                                    TimeWindow window,
                                    Iterable<Long> sum,
                                    Collector<Tuple3<Long, Long, Long>> out) {
                                out.collect(Tuple3.of(window.getStart(), auction, sum.iterator().next()));
                            }
                        });
        var byWindow = counts.keyBy(count -> count.f0, Types.LONG).window(TumblingEventTimeWindows.of(SLIDE));
        Digest.of(top(byWindow, count -> count.f2), row -> then(hash(row.f0, row.f1), row.f2));
    }

    static void highestBids(DataStream<Event> events) {
        var bids = events.flatMap(new Select<Tuple5<Long, Long, Long, Long, String>>() {
            @Override
            public void flatMap(Event event, Collector<Tuple5<Long, Long, Long, Long, String>> out) {
                Bid bid = event.bid;
                if (bid != null) {
                    out.collect(Tuple5.of(bid.auction, bid.bidder, bid.price, bid.time, bid.extra));
                }
            }
        });
        var byShard = bids.keyBy(bid -> bid.f2 % SHARDS, Types.LONG).window(TumblingEventTimeWindows.of(SIZE));
        var byWindow = top(byShard, bid -> bid.f2)
                .keyBy(bid -> bid.f3 / SIZE.toMillis(), Types.LONG)
                .window(TumblingEventTimeWindows.of(SIZE));
        Digest.of(
                top(byWindow, bid -> bid.f2),
                bid -> then(then(then(hash(bid.f0, bid.f1), bid.f2), bid.f3), text(bid.f4)));
    }

    /** A record is a person's id, a name or none, and whether they sell. */
    static void newSellers(DataStream<Event> events) {
        var both = events.flatMap(new Select<Tuple3<Long, String, Boolean>>() {
            @Override
            public void flatMap(Event event, Collector<Tuple3<Long, String, Boolean>> out) {
                if (event.person != null) {
                    out.collect(Tuple3.of(event.person.id, event.person.name, false));
                } else if (event.auction != null) {
                    out.collect(Tuple3.of(event.auction.seller, "", true));
                }
            }
        });
        ReduceFunction<Tuple3<Long, String, Boolean>> merge = (seen, next) -> {
            seen.setFields(seen.f0, next.f2 ? seen.f1 : next.f1, seen.f2 || next.f2);
            return seen;
        };
        DataStream<Tuple3<Long, String, Long>> sellers = both.keyBy(either -> either.f0, Types.LONG)
                .window(TumblingEventTimeWindows.of(SIZE))
                .reduce(
                        merge,
                        new WindowFunction<
                                Tuple3<Long, String, Boolean>, Tuple3<Long, String, Long>, Long, TimeWindow>() {
                            @Override
                            public void apply(
                                    Long id,
                                    TimeWindow window,
                                    Iterable<Tuple3<Long, String, Boolean>> merged,
                                    Collector<Tuple3<Long, String, Long>> out) {
                                var seen = merged.iterator().next();
                                if (seen.f2 && !seen.f1.isEmpty()) {
                                    out.collect(Tuple3.of(id, seen.f1, window.getStart()));
                                }
                            }
                        });
        Digest.of(sellers, row -> then(hash(row.f0, text(row.f1)), row.f2));
    }

    static void sessions(DataStream<Event> events) {
        var bidders = events.flatMap(new Select<Long>() {
            @Override
            public void flatMap(Event event, Collector<Long> out) {
                if (event.bid != null) {
                    out.collect(event.bid.bidder);
                }
            }
        });
        DataStream<Tuple4<Long, Long, Long, Long>> sessions = bidders.keyBy(bidder -> bidder, Types.LONG)
                .window(EventTimeSessionWindows.withGap(GAP))
                .aggregate(
                        new Sum<Long>(bid -> 1),
                        new WindowFunction<Long, Tuple4<Long, Long, Long, Long>, Long, TimeWindow>() {
                            @Override
                            public void apply(
                                    Long bidder,
                                    TimeWindow session,
                                    Iterable<Long> count,
                                    Collector<Tuple4<Long, Long, Long, Long>> out) {
                                long bids = count.iterator().next();
                                out.collect(Tuple4.of(bidder, bids, session.getStart(), session.getEnd() + 1));
                            }
                        });
        Digest.of(sessions, row -> then(then(hash(row.f0, row.f1), row.f2), row.f3));
    }

    /** The records of each window that share its highest score. */
    private static <T> DataStream<T> top(WindowedStream<T, Long, TimeWindow> windows, Score<T> score) {
        TypeInformation<T> type = windows.getInputType();
        WindowFunction<List<T>, T, Long, TimeWindow> each =
                (key, window, top, out) -> top.iterator().next().forEach(out::collect);
        return windows.aggregate(new Top<>(score), each, Types.LIST(type), type);
    }

    private record Top<T>(Score<T> score) implements AggregateFunction<T, List<T>, List<T>> {
        @Override
        public List<T> createAccumulator() {
            return new ArrayList<>(1);
        }

        @Override
        public List<T> add(T item, List<T> top) {
            long lead = top.isEmpty() ? 0 : score.of(item) - score.of(top.get(0));
            if (lead > 0) {
                top.clear();
            }
            if (lead >= 0) {
                top.add(item);
            }
            return top;
        }

        @Override
        public List<T> getResult(List<T> top) {
            return top;
        }

        @Override
        public List<T> merge(List<T> top, List<T> other) {
            other.forEach(item -> add(item, top));
            return top;
        }
    }

    /** The array is changed in place, so no record boxes a new total. */
    private record Sum<T>(Score<T> score) implements AggregateFunction<T, long[], Long> {
        @Override
        public long[] createAccumulator() {
            return new long[1];
        }

        @Override
        public long[] add(T item, long[] sum) {
            sum[0] += score.of(item);
            return sum;
        }

        @Override
        public Long getResult(long[] sum) {
            return sum[0];
        }

        @Override
        public long[] merge(long[] sum, long[] other) {
            sum[0] += other[0];
            return sum;
        }
    }
}
