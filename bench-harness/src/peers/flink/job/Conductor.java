package resurge;

import java.io.IOException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.apache.flink.runtime.taskexecutor.GlobalAggregateManager;
import resurge.Board.Column;

/**
 * Reads the board and tells a job's tasks in this JVM when to start, hold and stop. Every JVM of a
 * distributed job has its own, and they reach the same decisions from the same merged board.
 */
final class Conductor {
    private static final Map<String, Conductor> BY_JOB = new ConcurrentHashMap<>();
    private static final long LOOK_EVERY_MILLIS = 10;
    /** Long enough for every JVM to learn of the start before it comes. */
    private static final long START_DELAY = TimeUnit.MILLISECONDS.toNanos(200);
    /** If only live records arrive for this long, the rest is lost, and the audit will say so. */
    private static final long PATIENCE = TimeUnit.SECONDS.toNanos(10);

    final Board board;
    /** Sources may emit the records numbered below this. */
    volatile long limit;
    /** When the first record is due; zero until all tasks run. */
    volatile long startAt;
    volatile boolean stopped;
    volatile boolean throttled;
    /** A fill job's consumers take no record while this is set. */
    volatile boolean held;

    private final Workload workload;
    private volatile GlobalAggregateManager jobManager;
    private Thread thread;
    private int tasks;
    private long restoredSeen;
    private long restoredSeenAt = Clock.now();

    private Conductor(Workload workload) {
        this.workload = workload;
        board = new Board(workload.parallelism());
        switch (workload.kind()) {
            case FILL -> {
                limit = workload.lapRecords();
                held = true;
            }
            case RESTORE -> {
                limit = Long.MAX_VALUE;
                throttled = workload.throttle() > 0;
            }
            default -> limit = 0;
        }
    }

    static Conductor join(Workload workload) {
        return BY_JOB.compute(workload.name(), (name, known) -> {
            Conductor conductor = known == null ? new Conductor(workload) : known;
            if (conductor.tasks++ == 0) {
                conductor.thread = new Thread(conductor::run, "resurge-conductor");
                conductor.thread.setDaemon(true);
                conductor.thread.start();
            }
            return conductor;
        });
    }

    void leave() {
        BY_JOB.compute(workload.name(), (name, known) -> {
            if (--tasks > 0) {
                return this;
            }
            thread.interrupt();
            return null;
        });
    }

    /** Only consumers can reach the JobManager, but each source shares a slot with one. */
    void connect(GlobalAggregateManager jobManager) {
        if (workload.distributed()) {
            this.jobManager = jobManager;
        }
    }

    synchronized void exchange() throws IOException {
        if (jobManager != null) {
            board.absorb(jobManager.updateGlobalAggregate("board", board.copy(), new Board.Merge()));
        }
    }

    private void run() {
        try {
            while (!stopped) {
                Thread.sleep(LOOK_EVERY_MILLIS);
                exchange();
                if (board.allOpen()) {
                    decide();
                }
            }
        } catch (InterruptedException | IOException jobIsOver) {
            stopped = true;
        }
    }

    private void decide() {
        switch (workload.kind()) {
            case FILL -> {
                if (board.sum(Column.PROCESSED) >= workload.lapRecords()) {
                    limit = workload.savedRecords();
                }
            }
            case RESTORE -> steerRestore();
            case SERIES, LEAK -> {} // The driver steers, since it takes the checkpoints.
            case RESUME -> stopped = true;
            default -> steerLoad();
        }
    }

    private void steerRestore() {
        long restored = board.sum(Column.RESTORED);
        long now = Clock.now();
        if (restored > restoredSeen) {
            restoredSeen = restored;
            restoredSeenAt = now;
        }
        if (board.max(Column.FIRST_CHECKPOINT_AT) == 0) {
            return;
        }
        throttled = false;
        boolean onlyLiveRecords = board.sum(Column.PROCESSED) > restored;
        if (restored >= workload.restoredRecords()
                || (onlyLiveRecords && now - restoredSeenAt > PATIENCE)) {
            stopped = true;
        }
    }

    private void steerLoad() {
        startAt = board.max(Column.OPENED_AT) + START_DELAY;
        long elapsed = Clock.now() - startAt;
        // A latency source waits for each record's own time, so it can be released early.
        if (elapsed >= 0 || workload.kind() == Workload.Kind.LATENCY) {
            limit = workload.records() > 0 ? workload.records() : Long.MAX_VALUE;
        }
        if (workload.durationNanos() > 0 && elapsed >= workload.durationNanos()) {
            stopped = true;
        }
    }
}
