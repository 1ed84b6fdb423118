package resurge;

import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;

/** Generates the workload. */
final class RecordSource extends FixedSource<byte[]> {
    private static final long serialVersionUID = 1;

    private final JobSpec spec;

    RecordSource(JobSpec spec) {
        this.spec = spec;
    }

    @Override
    public SourceReader<byte[], Split> createReader(SourceReaderContext context) {
        int task = context.getIndexOfSubtask();
        return spec.kind() == JobSpec.Kind.LEAK
                ? new ShortSplitReader(spec, task)
                : new RecordReader(spec, task);
    }
}
