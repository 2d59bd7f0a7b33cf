# Times cross-validated PLS in memory. It prints the seconds, then the held-out loss for each number of components.
suppressPackageStartupMessages(library(pls))

arguments <- commandArgs(trailingOnly = TRUE)
sizes <- as.integer(arguments[-1])
rows <- sizes[1]
columns <- sizes[2]
cells <- matrix(readBin(arguments[1], "double", rows * (columns + 2)), rows, byrow = TRUE)
x <- cells[, 1:columns]
y <- cells[, columns + 1]
segments <- split(seq_len(rows), cells[, columns + 2])

times <- numeric(4)
for (run in seq_along(times)) {
  times[run] <- system.time(fit <- plsr(y ~ x, ncomp = sizes[3], validation = "CV", segments = segments))[["elapsed"]]
}
cat(sprintf("%.17g", c(median(times[-1]), fit$validation$PRESS / rows)))
