package resurge;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import org.apache.kafka.streams.processor.TaskId;
import org.apache.kafka.streams.processor.assignment.ApplicationState;
import org.apache.kafka.streams.processor.assignment.KafkaStreamsAssignment;
import org.apache.kafka.streams.processor.assignment.KafkaStreamsAssignment.AssignedTask;
import org.apache.kafka.streams.processor.assignment.KafkaStreamsState;
import org.apache.kafka.streams.processor.assignment.TaskAssignor;

/**
 * Runs the tasks on so many instances, and keeps a standby of each task on every further one. The
 * stock assignors would give a spare some of the running tasks, and a kill would then hit it too.
 */
public final class StandbyAssignor implements TaskAssignor {
    /** The setting that holds how many instances run tasks. */
    static final String WORKERS = "resurge.workers";

    private int workers;

    @Override
    public void configure(Map<String, ?> settings) {
        workers = Integer.parseInt(settings.get(WORKERS).toString());
    }

    @Override
    public TaskAssignment assign(ApplicationState application) {
        List<KafkaStreamsState> instances = new ArrayList<>(application.kafkaStreamsStates(false).values());
        // Those that run tasks come first, and then the oldest. An instance's port is its serial number.
        instances.sort(Comparator.comparing((KafkaStreamsState it) -> it.previousActiveTasks().isEmpty())
                .thenComparing(it -> it.hostInfo().orElseThrow().port()));
        var running = instances.subList(0, Math.min(workers, instances.size()));
        Set<TaskId> all = application.allTasks().keySet();
        int share = (all.size() + running.size() - 1) / running.size();

        var unowned = new TreeSet<>(all);
        Map<KafkaStreamsState, Set<TaskId>> active = new HashMap<>();
        for (var instance : running) {
            var kept = new HashSet<>(instance.previousActiveTasks().stream().filter(unowned::contains).limit(share).toList());
            unowned.removeAll(kept);
            active.put(instance, kept);
        }
        if (!unowned.isEmpty()) {
            Harness.sayRestarting();
        }
        for (TaskId task : unowned) {
            active.get(running.stream().min(Comparator.comparing(it -> active.get(it).size())).orElseThrow()).add(task);
        }

        List<KafkaStreamsAssignment> assignments = new ArrayList<>();
        for (var instance : instances) {
            var type = active.containsKey(instance) ? AssignedTask.Type.ACTIVE : AssignedTask.Type.STANDBY;
            Set<AssignedTask> tasks = new HashSet<>();
            active.getOrDefault(instance, all).forEach(task -> tasks.add(new AssignedTask(task, type)));
            assignments.add(KafkaStreamsAssignment.of(instance.processId(), tasks));
        }
        return new TaskAssignment(assignments);
    }
}
