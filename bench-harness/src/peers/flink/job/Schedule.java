package resurge;

import java.io.Serializable;
import java.util.List;
import java.util.stream.IntStream;

/** Keys in a random order, exactly as in the harness's {@code draws.rs}, which explains the method. */
final class Schedule {
    record KeySet(int first, int keys, int draws) implements Serializable {}

    /**
     * @param afterPasses passes in turn before the first draw
     * @param sample a record's key, its sequence and its place in the stream, as the harness has them
     */
    record Draws(List<KeySet> sets, long afterPasses, long[] sample) implements Serializable {}

    /** One draw of the schedule. {@code earlier} counts the schedule's earlier draws from its set. */
    record Entry(int place, KeySet set, Permutation order, int earlier) {}

    private final JobSpec spec;
    private final KeySet[] sets;
    private final Permutation[] orders;
    /** For each set, where in the schedule it is drawn from. */
    private final int[][] places;
    private final Entry[] entries;

    Schedule(JobSpec spec) {
        this.spec = spec;
        sets = spec.draws().sets().toArray(KeySet[]::new);
        orders = new Permutation[sets.length];
        places = new int[sets.length][];
        for (int set = 0; set < sets.length; set++) {
            orders[set] = new Permutation(sets[set].keys());
            places[set] = new int[sets[set].draws()];
        }
        int[] shuffled = IntStream.range(0, sets.length)
                .flatMap(set -> IntStream.range(0, sets[set].draws()).map(draw -> set))
                .toArray();
        for (int last = 1; last < shuffled.length; last++) {
            int other = (int) (((Permutation.mix(spec.seed(), last) >>> 32) * (last + 1)) >>> 32);
            int moved = shuffled[last];
            shuffled[last] = shuffled[other];
            shuffled[other] = moved;
        }
        entries = new Entry[shuffled.length];
        int[] earlier = new int[sets.length];
        for (int place = 0; place < shuffled.length; place++) {
            int set = shuffled[place];
            entries[place] = new Entry(place, sets[set], orders[set], earlier[set]);
            places[set][earlier[set]++] = place;
        }
    }

    /** Runs before the job, so that a figure is never taken on another order than the harness's. */
    void confirm() {
        long[] sample = spec.draws().sample();
        if (numberOf((int) sample[0], sample[1]) != sample[2]) {
            throw new IllegalStateException("the Java job draws other keys than the harness");
        }
    }

    Entry[] entriesOf(int split) {
        return List.of(entries).stream()
                .filter(entry -> entry.set().first() % spec.splits() == split)
                .toArray(Entry[]::new);
    }

    /** Writes the record of {@code entry} in this repeat of the schedule. */
    void write(byte[] record, long seed, long repeat, Entry entry) {
        KeySet set = entry.set();
        long earlier = repeat * set.draws() + entry.earlier();
        long round = earlier / set.keys();
        long member = entry.order().apply(roundSeed(set, round), earlier % set.keys());
        Records.write(record, seed, (int) (set.first() + member * spec.splits()), spec.draws().afterPasses() + round);
    }

    /** How many records come before the one at {@code place} in this repeat of the schedule. */
    long numberAt(long repeat, int place) {
        return spec.draws().afterPasses() * spec.keys() + repeat * entries.length + place;
    }

    /** How many records come before this one, which was drawn. */
    long numberOf(int key, long sequence) {
        int index = sets.length - 1;
        while (sets[index].first() > key || (key - sets[index].first()) % spec.splits() != 0) {
            index--;
        }
        KeySet set = sets[index];
        long round = sequence - spec.draws().afterPasses();
        long within = orders[index].invert(roundSeed(set, round), (key - set.first()) / spec.splits());
        long earlier = round * set.keys() + within;
        return numberAt(earlier / set.draws(), places[index][(int) (earlier % set.draws())]);
    }

    private long roundSeed(KeySet set, long round) {
        return Permutation.mix(Permutation.mix(spec.seed(), set.first()), round);
    }
}
