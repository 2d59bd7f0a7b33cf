package betahat.client;

import java.nio.file.Path;

/** How to connect. The defaults suit a server on this machine. */
public final class ClientOptions {
  boolean tls;
  Path authority;
  Path certificate;
  Path key;
  String token = "";
  int retries = 6;

  /** Turns encryption on, trusting the JVM's authorities. */
  public ClientOptions tls() {
    tls = true;
    return this;
  }

  /** Turns encryption on, trusting only the authority in this PEM file. */
  public ClientOptions tls(Path authority) {
    this.authority = authority;
    return tls();
  }

  /** Turns encryption on, with the client's own certificate and PKCS #8 key as PEM files. */
  public ClientOptions certificate(Path certificate, Path key) {
    this.certificate = certificate;
    this.key = key;
    return tls();
  }

  /** Sends this with every call. Except to loopback, it needs TLS. */
  public ClientOptions token(String token) {
    this.token = token == null ? "" : token;
    return this;
  }

  /** How many more times to try a call while the server is unavailable. The default is 6. */
  public ClientOptions retries(int retries) {
    this.retries = retries;
    return this;
  }
}
