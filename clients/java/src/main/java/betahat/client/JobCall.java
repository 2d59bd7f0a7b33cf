package betahat.client;

import betahat.v1.Training.Job;
import betahat.v1.Training.JobState;
import com.google.protobuf.Message;
import io.grpc.StatusException;
import io.grpc.stub.BlockingClientCall;
import java.util.function.Consumer;
import java.util.function.Function;

/** A call that takes rows, reports a job's progress, and then gives its result in parts. */
record JobCall<Q, R extends Message>(BlockingClientCall<Q, R> call, Function<R, Job> jobOf)
    implements AutoCloseable {
  void send(Q request) throws StatusException, InterruptedException {
    call.write(request);
  }

  /** Waits for the result, and merges its parts into {@code whole}. */
  <B extends Message.Builder> B finish(B whole, Consumer<Job> onProgress)
      throws StatusException, InterruptedException {
    call.halfClose();
    boolean succeeded = false;
    for (R reply = call.read(); reply != null; reply = call.read()) {
      Job job = jobOf.apply(reply);
      succeeded = job.getState() == JobState.JOB_STATE_SUCCEEDED;
      if (succeeded) {
        whole.mergeFrom(reply);
      } else {
        onProgress.accept(job);
      }
    }
    if (!succeeded) {
      throw BetahatException.badResponse("ended early");
    }
    return whole;
  }

  @Override
  public void close() {
    call.cancel("the caller left", null);
  }
}
