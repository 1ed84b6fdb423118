package resurge;

import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;

/** Generates the workload. */
final class RecordSource extends FixedSource<byte[]> {
    private static final long serialVersionUID = 1;

    private final Workload workload;

    RecordSource(Workload workload) {
        this.workload = workload;
    }

    @Override
    public SourceReader<byte[], Split> createReader(SourceReaderContext context) {
        int task = context.getIndexOfSubtask();
        return workload.kind() == Workload.Kind.LEAK
                ? new ChurnReader(workload, task)
                : new RecordReader(workload, task);
    }
}
