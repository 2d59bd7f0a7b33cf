package betahat.client;

import static betahat.client.BetahatException.invalid;

import io.grpc.ChannelCredentials;
import io.grpc.ConnectivityState;
import io.grpc.Deadline;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.StatusException;
import io.grpc.TlsChannelCredentials;
import io.grpc.stub.MetadataUtils;
import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.regex.Pattern;

/** The channel: credentials, deadlines, retries and errors. */
final class Connection {
  static final Duration SHORT = Duration.ofSeconds(30);
  static final Duration LONG = Duration.ofHours(1);

  private static final Pattern LOOPBACK =
      Pattern.compile("(localhost|\\[::1]|127(\\.(25[0-5]|(2[0-4]|1\\d|[1-9]?)\\d)){3}):\\d+");

  final ManagedChannel channel;
  private final String address;
  private final int retries;

  interface Action<T> {
    T run(Deadline deadline) throws StatusException, InterruptedException, TimeoutException;
  }

  Connection(String address, ClientOptions options) {
    this.address = address;
    retries = options.retries;
    boolean local = LOOPBACK.matcher(address).matches();
    var headers = new Metadata();
    if (!options.token.isEmpty()) {
      if (!options.token.matches("[!-~]+")) {
        throw invalid(
            "INVALID_OPTION", "the token must be printable ASCII, with no space or line break");
      }
      if (!options.tls && !local) {
        throw invalid(
            "INVALID_OPTION", "a token for %s would travel in the clear; turn on TLS", address);
      }
      var key = Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);
      headers.put(key, "Bearer " + options.token);
    }
    try {
      ManagedChannelBuilder<?> builder =
          Grpc.newChannelBuilder(address, credentials(options))
              .maxInboundMessageSize(Integer.MAX_VALUE)
              .keepAliveTime(1, TimeUnit.MINUTES)
              .intercept(MetadataUtils.newAttachHeadersInterceptor(headers));
      // A proxy named in the JVM's properties would carry the token off this machine.
      channel = (local ? builder.proxyDetector(target -> null) : builder).build();
    } catch (IOException | IllegalArgumentException error) {
      throw invalid("INVALID_OPTION", "cannot use the address or the TLS settings: %s", error);
    }
  }

  private static ChannelCredentials credentials(ClientOptions options) throws IOException {
    if (!options.tls) {
      return InsecureChannelCredentials.create();
    }
    var tls = TlsChannelCredentials.newBuilder();
    if (options.authority != null) {
      tls.trustManager(options.authority.toFile());
    }
    if (options.certificate != null) {
      tls.keyManager(options.certificate.toFile(), options.key.toFile());
    }
    return tls.build();
  }

  static Deadline after(Duration timeout) {
    return Deadline.after(TimeUnit.NANOSECONDS.convert(timeout), TimeUnit.NANOSECONDS);
  }

  /** Repeats an action while the server is unavailable, within one deadline. */
  <T> T attempt(Duration timeout, Action<T> action) {
    Deadline deadline = after(timeout);
    for (int tried = 0; ; tried++) {
      try {
        return once(deadline, action);
      } catch (BetahatException error) {
        double jitter = ThreadLocalRandom.current().nextDouble(0.8, 1.2);
        long pause = Math.round(Math.min(100 * Math.pow(2, tried), 1000) * jitter);
        boolean again = tried < retries && pause < deadline.timeRemaining(TimeUnit.MILLISECONDS);
        if (error.code() != Status.Code.UNAVAILABLE || !again) {
          throw error;
        }
        try {
          Thread.sleep(pause);
        } catch (InterruptedException interruption) {
          throw interrupted();
        }
      }
    }
  }

  <T> T once(Deadline deadline, Action<T> action) {
    // gRPC's own back-off grows to two minutes, long after a restarted server is back.
    if (channel.getState(false) == ConnectivityState.TRANSIENT_FAILURE) {
      channel.resetConnectBackoff();
    }
    try {
      return action.run(deadline);
    } catch (StatusException error) {
      throw BetahatException.of(error, address);
    } catch (TimeoutException error) {
      throw BetahatException.of(Status.Code.DEADLINE_EXCEEDED, "the answer did not come in time");
    } catch (InterruptedException error) {
      throw interrupted();
    }
  }

  private static BetahatException interrupted() {
    Thread.currentThread().interrupt();
    return BetahatException.of(Status.Code.CANCELLED, "the thread was interrupted");
  }
}
