# Times bam(discrete = TRUE) on one thread and on two. Prints the better seconds, then the edf and the deviance.
arguments <- commandArgs(trailingOnly = TRUE)
family <- arguments[2]
rows <- as.data.frame(matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), ncol = 5))
names(rows) <- c("a", "b", "c", "d", "y")
suppressMessages(library(mgcv))
formula <- y ~ s(a, bs = "cr") + s(b, bs = "cr") + s(c, bs = "cr") + s(d, bs = "cr")
fit <- bam(formula, family, rows[1:2000, ], discrete = TRUE)  # loads its code

timed <- function(threads) {
  run <- function() fit <<- bam(formula, family, rows, discrete = TRUE, nthreads = threads)
  median(replicate(if (nrow(rows) > 1e5) 1 else 3, system.time(run())[["elapsed"]]))
}
for (line in list(min(timed(1), timed(2)), c(sum(fit$edf), deviance(fit)))) cat(sprintf("%.17g", line), "\n")
