package betahat.client;

import betahat.v1.Registry.VersionDetails;

/** A stored fit, and its report. */
public record Version(String ref, String digest, VersionDetails details, Report report) {}
